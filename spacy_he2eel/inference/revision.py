"""The last round of a model with a reviser: every link of a text is scored again, all together."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.reviser import Reviser
from spacy_he2eel.episode.state import NIL_ENTITY, Link, State
from spacy_he2eel.episode.vectors import Vectors
from spacy_he2eel.evidence.coherence import MAX_REVISED, coherence_evidence, outcomes_of
from spacy_he2eel.inference.decisions import as_mention
from spacy_he2eel.pauses import pause

# A span less likely than this to be a mention is past saving.
LEAST_LOGIT = -4
_LEAST_REVISED_LOGIT = -30  # Or every score would round to 0.
# Links that are revised at once, and the neighbours on each side of them. So time stays linear.
_BLOCK, _MARGIN = 96, 64
_BLOCKS_AT_ONCE = {"cpu": 8, "cuda": 1024}


class Block(NamedTuple):
    """Links, and their outcomes end to end."""

    links: Sequence[Link]
    features: Tensor  # [outcomes, features]
    chances: Tensor  # [outcomes]: the first round's, if the span is a mention
    owners: Tensor  # [outcomes]: the link of each


def blocks_of(agent: Agent, before: State, links: Sequence[Link]) -> Iterator[Block]:
    """Yield the reviser's inputs for one text's `links`, a run of neighbours at a time.

    `links` may overlap, and those too unlikely to be mentions are left out. The links in `before`
    are neighbours, but are not revised.
    """
    revisable = {link.bounds for link in links if link.mention_logit > LEAST_LOGIT}
    every = [*before.links.values(), *(link for link in links if link.bounds in revisable)]
    every.sort(key=lambda link: link.bounds)
    for first in range(0, len(every), _BLOCK):
        if own := [link for link in every[first : first + _BLOCK] if link.bounds in revisable]:
            pause()
            around = every[max(first - _MARGIN, 0) : first + _BLOCK + _MARGIN]
            features = coherence_evidence(before.text, own, around, partial(_embed, agent))
            outcomes = [(row, p) for row, link in enumerate(own) for _, p in outcomes_of(link)]
            owners, chances = (torch.tensor(column) for column in zip(*outcomes, strict=True))
            yield Block(own, torch.from_numpy(features), chances, owners)


def changes_of(reviser: Reviser, blocks: Sequence[Block]) -> Tensor:
    """`[outcomes of all the blocks]`: what is added to each one's logit."""
    firsts = accumulate((len(block.links) for block in blocks), initial=0)
    owners = [block.owners + first for block, first in zip(blocks, firsts, strict=False)]
    columns = ([block.features for block in blocks], [block.chances for block in blocks], owners)
    return reviser(*(torch.cat(column).to(reviser.mean.device) for column in columns))


def revise(
    agent: Agent, states: Sequence[State], links: Sequence[Sequence[Link]]
) -> list[list[Link]]:
    """Score links again with the agent's reviser, in the light of their neighbours.

    Args:
        states: For each text, the links that guide the others and are not revised.
        links: For each text, the links to revise, which may overlap.

    Returns:
        Each text's revised links, without those too unlikely to be mentions.
    """
    assert agent.low_level.reviser is not None
    revised = [list[Link]() for _ in states]
    by_text = map(partial(blocks_of, agent), states, links)
    blocks = ((own, block) for own, its in zip(revised, by_text, strict=True) for block in its)
    while batch := list(islice(blocks, _BLOCKS_AT_ONCE[agent.device.type])):
        changes = changes_of(agent.low_level.reviser, [block for _, block in batch])
        stops = torch.cat([block.owners.bincount() for _, block in batch]).cumsum(0).tolist()
        by_link = iter(np.split(changes.double().numpy(force=True), stops))
        for own, block in batch:
            changed = list(map(_changed, block.links, by_link))
            names = agent.tokenizer.names([link.entity.name for link in changed])
            own += (x._replace(name_pieces=name) for x, name in zip(changed, names, strict=True))
    return revised


def _changed(link: Link, changes: Vectors) -> Link:
    """The link decided anew, with `changes`, `[outcomes]`, added to its logits. NIL's is last."""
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
    """`[strings, width]`: the sum of each string's first pieces' vectors, scaled to length 1."""
    rows = {string: row for row, string in enumerate(dict.fromkeys(strings))}
    pieces = agent.tokenizer.starts([string and " " + string for string in rows], max_pieces)
    ids = torch.from_numpy(np.fromiter(chain.from_iterable(pieces), np.int64))
    offsets = torch.tensor([0, *accumulate(map(len, pieces[:-1]))])
    sums = functional.embedding_bag(ids, agent.meanings, offsets, mode="sum")
    return functional.normalize(sums).numpy()[[rows[string] for string in strings]]
