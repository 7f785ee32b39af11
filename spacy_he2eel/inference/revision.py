"""The last round of a model with a reviser: every link of a text is scored again, all together."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, islice, pairwise
from math import exp, log
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.reviser import Reviser
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.state import NIL_ENTITY, Link, State
from spacy_he2eel.episode.vectors import Vectors
from spacy_he2eel.evidence.coherence import Neighbourhood, coherence_evidence, outcomes_of
from spacy_he2eel.inference.decisions import as_mention
from spacy_he2eel.kb.arrays import Coded
from spacy_he2eel.pauses import pause

# A span less likely than this to be a mention is past saving.
LEAST_LOGIT = -4
_LEAST_REVISED_LOGIT = -30  # Or every score would round to 0.
# Links that are revised at once, and the neighbours on each side of them. So time stays linear.
_BLOCK, _MARGIN = 96, 64
_LEAST_SCORE = 1e-300
_BLOCKS_AT_ONCE = {"cpu": 16, "cuda": 1024}


class Block(NamedTuple):
    """Links, and their outcomes end to end."""

    links: Sequence[Link]
    entities: Sequence[Entity]  # [outcomes]
    features: Tensor  # [outcomes, features]
    chances: Tensor  # [outcomes]: the first round's, if the span is a mention
    owners: Tensor  # [outcomes]: the link of each


def blocks_of(
    agent: Agent, before: State, links: Sequence[Link], *, links_only: bool
) -> Iterator[Block]:
    """Yield the reviser's inputs for one text's `links`, a run of neighbours at a time.

    `links` may overlap, and those too unlikely to be mentions are left out. The links in `before`
    are neighbours, but are not revised. Even hopeless candidates are read, since gold may be one.
    """
    return (
        _block(agent, links_only, [around]) for around in _neighbourhoods(before, links, least=0)
    )


def _neighbourhoods(
    before: State, links: Sequence[Link], *, least: float
) -> Iterator[Neighbourhood]:
    revisable = {link.bounds for link in links if link.mention_logit > LEAST_LOGIT}
    every = [*before.links.values(), *(link for link in links if link.bounds in revisable)]
    every.sort(key=lambda link: link.bounds)
    for first in range(0, len(every), _BLOCK):
        start, own = max(first - _MARGIN, 0), enumerate(every[first : first + _BLOCK], first)
        if outcomes := {n - start: outcomes_of(x, least) for n, x in own if x.bounds in revisable}:
            yield Neighbourhood(before.text, every[start : first + _BLOCK + _MARGIN], outcomes)


def _packed(neighbourhoods: Iterable[Neighbourhood]) -> Iterator[list[Neighbourhood]]:
    """Short texts share a block, whose fixed cost is that of dozens of links."""
    pack, n_links = list[Neighbourhood](), 0
    for around in neighbourhoods:
        if pack and n_links + len(around.links) > _BLOCK:
            yield pack
            pack, n_links = [], 0
        pack.append(around)
        n_links += len(around.links)
    if pack:
        yield pack


def _block(agent: Agent, links_only: bool, neighbourhoods: Sequence[Neighbourhood]) -> Block:
    pause()
    features = coherence_evidence(
        neighbourhoods, partial(_embed, agent), reads_topic=not links_only
    )
    links = [around.links[row] for around in neighbourhoods for row in around.outcomes]
    by_link = chain(*(around.outcomes.values() for around in neighbourhoods))
    outcomes = [(row, *outcome) for row, own in enumerate(by_link) for outcome in own]
    owners, entities, chances = zip(*outcomes, strict=True)
    tensors = torch.from_numpy(features), torch.tensor(chances), torch.tensor(owners)
    return Block(links, entities, *tensors)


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
    around = partial(_neighbourhoods, least=agent.architecture.margins.least_revised)
    by_text = [list(own) for own in map(around, states, links)]
    block_of = partial(_block, agent, agent.low_level.reviser.links_only)
    blocks, changed = map(block_of, _packed(chain(*by_text))), list[Link]()
    while batch := list(islice(blocks, _BLOCKS_AT_ONCE[agent.device.type])):
        changes = changes_of(agent.low_level.reviser, batch).tolist()
        stops = torch.cat([block.owners.bincount() for block in batch]).cumsum(0).tolist()
        by_link = (changes[start:stop] for start, stop in pairwise([0, *stops]))
        changed += map(_changed, chain(*(block.links for block in batch)), by_link)
    names = agent.tokenizer.names([link.entity.name for link in changed])
    named = (link._replace(name_pieces=name) for link, name in zip(changed, names, strict=True))
    return [list(islice(named, sum(len(x.outcomes) for x in own))) for own in by_text]


def _changed(link: Link, changes: list[float]) -> Link:
    """The link decided anew, with `changes`, `[outcomes]`, added to its logits. NIL's is last."""
    scores = [*(score for _, score in link.ranking), link.nil_score]
    # The candidates that were not read stay behind those that were.
    added = [*changes[:-1], *[min(changes)] * (len(scores) - len(changes)), changes[-1]]
    whole, most = sum(scores), max(changes)
    pairs = zip(scores, added, strict=True)
    odds = [max(score / whole * exp(change - most), _LEAST_SCORE) for score, change in pairs]
    total = sum(odds)
    *chances, nil = (own / total for own in odds)
    entities = (entity for entity, _ in link.ranking)
    ranking = sorted(zip(entities, chances, strict=True), key=lambda pair: -pair[1])
    entity, score = ranking[0] if ranking and ranking[0][1] >= nil else (NIL_ENTITY, nil)
    link = link._replace(entity=entity, score=score, nil_score=nil, ranking=tuple(ranking))
    return as_mention(link, max(link.mention_logit + most + log(total), _LEAST_REVISED_LOGIT))


def _embed(agent: Agent, strings: Sequence[str], max_pieces: int) -> Vectors:
    """`[strings, width]`: the sum of each string's first pieces' vectors, scaled to length 1."""
    distinct, codes = Coded.of(strings)
    pieces = agent.tokenizer.word_by_word(distinct, max_pieces)
    ids = torch.from_numpy(np.fromiter(chain.from_iterable(pieces), np.int64))
    offsets = torch.from_numpy(np.cumsum([0, *map(len, pieces[:-1])]))
    sums = functional.embedding_bag(ids, agent.meanings, offsets, mode="sum")
    return functional.normalize(sums).numpy()[codes]
