"""What a reviser learns from: the first round's own links on labelled text, judged."""

from collections.abc import Iterator, Sequence
from math import inf
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.encoder import scatter_rows
from spacy_he2eel.agent.reviser import Reviser
from spacy_he2eel.episode.gold import Gold, GoldMention
from spacy_he2eel.episode.state import State
from spacy_he2eel.inference.loop import Episode, Procedure, infer
from spacy_he2eel.inference.revision import Block, blocks_of, changes_of
from spacy_he2eel.learning.samples import LabelledText, forgetting
from spacy_he2eel.learning.targets import Targets

# The first round knows its training text too well. So in every third text half of the entities
# are new to it, as with a new topic. And what is learned there is applied with some caution.
_FORGOTTEN_SHARES, _CAUTION = (0, 0, 0.5), 0.75
_GIVEN_SHARE = 0.15
_BLOCKS_IN_BATCH, _WEIGHT_DECAY = 4, 0.05


class Lesson(NamedTuple):
    """A block of links as the reviser reads it, with its logits so far and its answers."""

    block: Block
    logits: Tensor  # [outcomes]: the first round's, against "no mention"
    targets: Targets


@torch.no_grad()
def lessons_from(
    agent: Agent,
    texts: Sequence[LabelledText],
    procedure: Procedure,
    rng: Random,
    *,
    links_only: bool,
) -> Iterator[Lesson]:
    """Link the texts in one round, and yield each block of links with its right answers.

    Some texts are linked with their mentions given, and in some the KB forgets part of what it
    knows of their entities.
    """
    episodes = [_episode(text, rng) for text in texts]
    infer(agent, episodes, procedure._replace(max_rounds=1))
    for episode, (text, gold, *_) in zip(episodes, texts, strict=True):
        links = episode.links_to_revise(State(text))
        blocks = blocks_of(agent, State(text), links, links_only=links_only)
        yield from (_judged(block, gold) for block in blocks)


def fit_reviser(
    lessons: Sequence[Lesson], rng: Random, *, epochs: int, learn_rate: float, links_only: bool
) -> tuple[Reviser, float]:
    """Train a new reviser on the CPU, with a learning rate that falls to zero.

    Returns:
        The reviser, and its last epoch's mean loss for a link.
    """
    reviser = Reviser(links_only=links_only)
    reviser.standardise(torch.cat([lesson.block.features for lesson in lessons]))
    optimizer = torch.optim.AdamW(reviser.parameters(), weight_decay=_WEIGHT_DECAY)
    n_links, total = sum(len(lesson.block.links) for lesson in lessons), 0.0
    for epoch in range(epochs):
        order, total = rng.sample(lessons, len(lessons)), 0.0
        for first in range(0, len(order), _BLOCKS_IN_BATCH):
            progress = (epoch + first / len(order)) / epochs
            optimizer.param_groups[0]["lr"] = learn_rate * (1 - progress)
            batch = order[first : first + _BLOCKS_IN_BATCH]
            loss = torch.stack([_summed_loss(reviser, lesson) for lesson in batch]).sum()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            total += loss.item()
    for weights in reviser.output.parameters():
        weights.data *= _CAUTION
    return reviser.eval(), total / n_links


def _episode(labelled: LabelledText, rng: Random) -> Episode:
    mentions, share = labelled.gold.mentions, rng.choice(_FORGOTTEN_SHARES)
    ids = dict.fromkeys(mention.entity.id for mention in mentions.values() if mention.entity)
    forgotten = [id for id in ids if rng.random() < share]
    # Were gold alone to lose its description, the reviser would learn to look for that.
    lookup = forgetting(labelled.lookup, forgotten, keep_descriptions=True)
    if rng.random() < _GIVEN_SHARE:
        return Episode(State(labelled.text), lookup, list(mentions), detect=False)
    return Episode(State(labelled.text), lookup)


def _judged(block: Block, gold: Gold) -> Lesson:
    answers = [gold.mentions.get(link.bounds, GoldMention(None)).entity for link in block.links]
    ids = [answer and answer.id for answer in map(answers.__getitem__, block.owners.tolist())]
    is_gold = [entity.id == id for entity, id in zip(block.entities, ids, strict=True)]
    is_mention = np.array([answer is not None for answer in answers])
    is_given = np.array([link.mention_logit == inf for link in block.links])
    sizes, cpu = block.owners.bincount().numpy(), torch.device("cpu")
    targets = Targets.of(sizes, np.array(is_gold), is_mention, is_given, cpu)
    # Where the labels cannot tell, a link is still a neighbour, and any outcome will do.
    targets.right[torch.tensor([not gold.judges(link.bounds) for link in block.links])] = True
    mention_logits = torch.tensor([link.mention_logit for link in block.links])
    logits = block.chances.log() + mention_logits.nan_to_num(posinf=0)[block.owners]
    return Lesson(block, logits, targets)


def _summed_loss(reviser: Reviser, lesson: Lesson) -> Tensor:
    block, logits, targets = lesson
    by_link = scatter_rows(logits + changes_of(reviser, [block]), targets.allowed[:, 1:])
    return targets.loss(targets.log_chances(by_link)) * len(block.links)
