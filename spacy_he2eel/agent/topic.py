"""Whether a candidate suits what the text is about, as a frozen sentence encoder sees the two."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from spacy_he2eel.agent.sentence_encoder import SentenceEncoder
from spacy_he2eel.episode.lookup import Candidate
from spacy_he2eel.episode.text import Bounds, Text

_HEADLINE_WORDS, _PASSAGE_WORDS = 20, 80
_ENTITY_PIECES, _PASSAGE_PIECES = 24, 128
# Most of the nearest vectors are far off, and encoding them all would double the cost.
_LEAST_CLOSENESS = 0.6
# What is left of a name that only repeats the mention is noise, and must not be scaled up.
_SHORTEST_REMAINDER = 0.2
N_CONTEXTS = 3
N_TOPIC_FEATURES = 4 * N_CONTEXTS + 1


class Topic(NamedTuple):
    leads: Tensor  # [mentions, width]: the first passage of each one's text
    entities: Tensor  # [outcomes, width]
    remainders: Tensor  # [outcomes, width]: each entity's part that is not the mention's
    fit: Tensor  # [outcomes, contexts]: each remainder's cosine with each context's
    features: Tensor  # [outcomes, topic features]


@torch.no_grad()
def read_topic(
    encoder: SentenceEncoder,
    mentions: Sequence[tuple[Text, Bounds]],
    candidates: Sequence[Sequence[Candidate]],
    owners: Tensor,
) -> Topic:
    """All of a mention's candidates resemble it, so what tells them apart is compared too."""
    surfaces = [text.surface(*bounds) for text, bounds in mentions]
    profiles = [profile for options in candidates for profile in (*map(_profile, options), "")]
    said, entities = encoder([*surfaces, *profiles], _ENTITY_PIECES).split(
        [len(surfaces), len(profiles)]
    )
    passages = [passage for mention in mentions for passage in _contexts(*mention)]
    contexts = encoder(passages, _PASSAGE_PIECES).unflatten(0, (len(mentions), N_CONTEXTS))
    remainders = _apart_from(entities, said[owners])
    plain, fit = (
        (theirs[owners] @ ours[..., None])[..., 0]
        for ours, theirs in (
            (entities, contexts),
            (remainders, _apart_from(contexts, said[:, None])),
        )
    )
    cosines = torch.cat([plain, fit], dim=1)
    best = cosines.new_zeros(len(mentions), cosines.shape[1])
    best = best.scatter_reduce(0, owners[:, None].expand_as(cosines), cosines, "amax")
    to_mention = (entities * said[owners]).sum(1, keepdim=True)
    features = torch.cat([4 * cosines, 4 * (cosines - best[owners]), 2 * to_mention], dim=1)
    return Topic(contexts[:, 1], entities, remainders, fit, features)


def _profile(candidate: Candidate) -> str:
    if candidate.nearest and candidate.closeness < _LEAST_CLOSENESS:
        return ""
    entity = candidate.entity
    return ": ".join(filter(None, (entity.name, " ".join(entity.types), entity.description)))


def _contexts(text: Text, bounds: Bounds) -> list[str]:
    """The headline, the first passage and the mention's. Mentions share them, to save encoding."""
    start = bounds.start_word - bounds.start_word % _PASSAGE_WORDS
    # A short last passage reaches back.
    start = max(min(start, len(text) - _PASSAGE_WORDS), 0)
    runs = ((0, _HEADLINE_WORDS), (0, _PASSAGE_WORDS), (start, start + _PASSAGE_WORDS))
    return [text.surface(first, min(end, len(text))) for first, end in runs]


def _apart_from(vectors: Tensor, directions: Tensor) -> Tensor:
    rest = vectors - (vectors * directions).sum(-1, keepdim=True) * directions
    return functional.normalize(rest, dim=-1, eps=_SHORTEST_REMAINDER)
