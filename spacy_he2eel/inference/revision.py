"""The last round of a model with a reviser: every link of a text is scored again, all together."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.encoder import pad_ids
from spacy_he2eel.agent.reviser import Reviser
from spacy_he2eel.episode.state import NIL_ENTITY, Link, State
from spacy_he2eel.episode.vectors import Vectors
from spacy_he2eel.evidence.coherence import MAX_REVISED, coherence_evidence, outcomes_of
from spacy_he2eel.inference.decisions import as_mention
from spacy_he2eel.pauses import pause

# A span less likely than this to be a mention is past saving.
_LEAST_LOGIT = -4
_LEAST_REVISED_LOGIT = -30  # Or every score would round to 0.
# Links that are revised at once, and the neighbours on each side of them. So time stays linear.
_BLOCK, _MARGIN = 96, 64


class Block(NamedTuple):
    """Links, and their outcomes end to end."""

    links: Sequence[Link]
    features: Tensor  # [outcomes, features]
    chances: Tensor  # [outcomes]: the first round's, if the span is a mention
    owners: Tensor  # [outcomes]: the link of each


def blocks_of(agent: Agent, before: State, links: Sequence[Link]) -> Iterator[Block]:
    """`links` may overlap. Those in `before` are neighbours, but are not revised."""
    revisable = {link.bounds for link in links if link.mention_logit > _LEAST_LOGIT}
    every = [*before.links.values(), *(link for link in links if link.bounds in revisable)]
    every.sort(key=lambda link: link.bounds)
    for first in range(0, len(every), _BLOCK):
        if own := [link for link in every[first : first + _BLOCK] if link.bounds in revisable]:
            around = every[max(first - _MARGIN, 0) : first + _BLOCK + _MARGIN]
            features = coherence_evidence(before.text, own, around, partial(_embed, agent))
            outcomes = [(row, p) for row, link in enumerate(own) for _, p in outcomes_of(link)]
            owners, chances = (torch.tensor(column) for column in zip(*outcomes, strict=True))
            yield Block(own, torch.from_numpy(features), chances, owners)


def changes_of(reviser: Reviser, block: Block) -> Tensor:
    """`[outcomes]`: what is added to each one's logit."""
    device = reviser.mean.device
    return reviser(block.features.to(device), block.chances.to(device), block.owners.to(device))


def revise(agent: Agent, before: State, links: Sequence[Link]) -> list[Link]:
    assert agent.reviser is not None
    revised = list[Link]()
    for block in blocks_of(agent, before, links):
        pause()
        changes = changes_of(agent.reviser, block).double().numpy(force=True)
        by_link = np.split(changes, block.owners.bincount().cumsum(0)[:-1].tolist())
        revised += map(_changed, block.links, by_link)
    names = agent.tokenizer.names([link.entity.name for link in revised])
    return [link._replace(name_pieces=name) for link, name in zip(revised, names, strict=True)]


def _changed(link: Link, changes: Vectors) -> Link:
    scores = np.array([*(score for _, score in link.ranking), link.nil_score])
    # The candidates that were not read stay behind those that were.
    unread = [changes.min()] * (len(link.ranking) - MAX_REVISED)
    added = np.concatenate([changes[:-1], unread, changes[-1:]])
    logits = np.log(np.maximum(scores / scores.sum(), np.finfo(float).tiny)) + added
    total = float(np.logaddexp.reduce(logits))
    *chances, nil = np.exp(logits - total).tolist()
    entities = (entity for entity, _ in link.ranking)
    ranking = sorted(zip(entities, chances, strict=True), key=lambda pair: -pair[1])
    entity, score = ranking[0] if ranking and ranking[0][1] >= nil else (NIL_ENTITY, nil)
    link = link._replace(entity=entity, score=score, nil_score=nil, ranking=tuple(ranking))
    return as_mention(link, max(link.mention_logit + total, _LEAST_REVISED_LOGIT))


def _embed(agent: Agent, strings: Sequence[str], max_pieces: int) -> Vectors:
    """As the sum of the pieces' vectors. A sentence encoder does no better, and is far slower."""
    rows = {string: row for row, string in enumerate(dict.fromkeys(strings))}
    pieces = agent.tokenizer.starts([string and " " + string for string in rows], max_pieces)
    if agent.selector:
        ids = pad_ids(pieces, -1, agent.device)
        sums = (agent.word_vectors[ids].float() * (ids >= 0)[..., None]).sum(1)
        vectors = functional.normalize(sums)
    else:
        vectors = agent.encoder.bags(pieces)
    return vectors.numpy(force=True)[[rows[string] for string in strings]]
