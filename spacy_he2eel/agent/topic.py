"""Whether a candidate suits what the text is about, as a frozen sentence encoder sees the two."""

from bisect import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spacy_he2eel.agent.sentence_encoder import SentenceEncoder
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.lookup import Candidate
from spacy_he2eel.episode.state import State
from spacy_he2eel.episode.text import Bounds, Text

_HEADLINE_WORDS, _PASSAGE_WORDS = 20, 80
_ENTITY_PIECES, _PASSAGE_PIECES = 24, 128
# Most of the nearest vectors are far off, and encoding them all would double the cost.
_LEAST_CLOSENESS = 0.6
# What is left of a name that only repeats the mention is noise, and must not be scaled up.
_SHORTEST_REMAINDER = 0.2
# Links on each side of a mention: the next few, as in a list or a table, and the wider text's.
_NEIGHBOURS = (2, 16)
N_PASSAGES, N_LINK_CONTEXTS = 3, 2 * len(_NEIGHBOURS)
N_CONTEXTS = N_PASSAGES + N_LINK_CONTEXTS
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
    mentions: Sequence[tuple[State, Bounds]],
    candidates: Sequence[Sequence[Candidate]],
    owners: Tensor,
) -> Topic:
    """All of a mention's candidates resemble it, so what tells them apart is compared too."""
    surfaces = [state.text.surface(*bounds) for state, bounds in mentions]
    profiles = [profile for options in candidates for profile in (*map(_offered, options), "")]
    said, entities = encoder([*surfaces, *profiles], _ENTITY_PIECES).split(
        [len(surfaces), len(profiles)]
    )
    passages = [passage for state, bounds in mentions for passage in _passages(state.text, bounds)]
    contexts = encoder(passages, _PASSAGE_PIECES).unflatten(0, (len(mentions), N_PASSAGES))
    contexts = torch.cat([contexts, _link_contexts(encoder, mentions)], dim=1)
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


def _link_contexts(encoder: SentenceEncoder, mentions: Sequence[tuple[State, Bounds]]) -> Tensor:
    """`[mentions, link contexts, width]`: the mean of the neighbours' entities, and of remainders.

    Links of the same words are left out: the discriminator has other evidence of those.
    """
    columns, cells = dict[tuple[str, str], int](), []
    for row, (state, bounds) in enumerate(mentions):
        text, links = state.text, state.entity_links
        here = bisect(links, bounds.start_word, key=lambda link: link.bounds.start_word)
        own_words = text.surface(*bounds).casefold()
        for side, reach in enumerate(_NEIGHBOURS):
            for link in links[max(here - reach, 0) : here + reach]:
                if (surface := text.surface(*link.bounds)).casefold() != own_words:
                    column = columns.setdefault((surface, _profile(link.entity)), len(columns))
                    cells.append((row, side, column))
    vectors = encoder(["", *(string for pair in columns for string in pair)], _ENTITY_PIECES)
    said, entities = vectors[1::2], vectors[2::2]
    is_neighbour = np.zeros((len(mentions), len(_NEIGHBOURS), len(columns)), np.float32)
    is_neighbour[tuple(np.array(cells, int).reshape(-1, 3).T)] = 1
    weights = functional.normalize(torch.from_numpy(is_neighbour).to(vectors.device), p=1, dim=2)
    return torch.cat([weights @ entities, weights @ _apart_from(entities, said)], dim=1)


def _offered(candidate: Candidate) -> str:
    is_far_off = candidate.nearest and candidate.closeness < _LEAST_CLOSENESS
    return "" if is_far_off else _profile(candidate.entity)


def _profile(entity: Entity) -> str:
    return ": ".join(filter(None, (entity.name, " ".join(entity.types), entity.description)))


def _passages(text: Text, bounds: Bounds) -> list[str]:
    """The headline, the first passage and the mention's. Mentions share them, to save encoding."""
    start = bounds.start_word - bounds.start_word % _PASSAGE_WORDS
    # A short last passage reaches back.
    start = max(min(start, len(text) - _PASSAGE_WORDS), 0)
    runs = ((0, _HEADLINE_WORDS), (0, _PASSAGE_WORDS), (start, start + _PASSAGE_WORDS))
    return [text.surface(first, min(end, len(text))) for first, end in runs]


def _apart_from(vectors: Tensor, directions: Tensor) -> Tensor:
    rest = vectors - (vectors * directions).sum(-1, keepdim=True) * directions
    return functional.normalize(rest, dim=-1, eps=_SHORTEST_REMAINDER)
