"""Learning from verdicts: "right" and "wrong", said of single links, as the policy's rewards.

A verdict says nothing of the other spans. So on those the policy pays for moving from where it
began, or a few rejections would teach it to link nothing.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from math import inf
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.encoder import scatter_rows
from spacy_he2eel.candidates.batch import Document, Spans, likely_mentions
from spacy_he2eel.episode.gold import Gold
from spacy_he2eel.episode.state import State
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.inference.high_level import Proposals
from spacy_he2eel.inference.loop import Episode, by_episode, open_windows, read_windows
from spacy_he2eel.inference.low_level import find_outcomes, read_outcomes
from spacy_he2eel.learning.lessons import Lessons
from spacy_he2eel.learning.samples import LabelledText

_ANCHORS_IN_BATCH, _VERDICTS_IN_BATCH = 192, 32


@torch.no_grad()
def lessons_from(agent: Agent, texts: Sequence[LabelledText]) -> Iterator[Lessons]:
    """Yield each text's spans as the first round reads them, with any verdict on each.

    `is_gold` flags the outcomes that got one, and `is_mention` says whether it was "right".
    """
    golds = {
        Episode(State(text), lookup, spare=[*gold.mentions, *gold.rejected]): gold
        for text, gold, lookup, *_ in texts
    }
    if windows := open_windows(golds):
        found = read_windows(agent.eval(), windows, may_recall=False)
        for episode, rows in by_episode(windows, found.views).items():
            if len(rows) or episode.spare:
                yield _lessons(agent, episode, found.take(rows), golds[episode])


def _lessons(agent: Agent, episode: Episode, proposed: Proposals, gold: Gold) -> Lessons:
    """A span with a verdict that the policy passes over is linked as if it were given."""
    own = [Bounds(*bounds) for bounds in proposed.bounds.tolist()]
    given = sorted(set(episode.spare).difference(own))
    vectors = torch.cat([proposed.vectors, *(episode.vectors[b][None] for b in given)])
    mentions = likely_mentions(episode.lookup, proposed.bounds, proposed.logits)
    document = Document(episode.lookup, episode.state, mentions, proposed.bounds, proposed.logits)
    spans = Spans.of([document], np.zeros(len(vectors), np.int64), np.array([*own, *given]))
    outcomes, inputs, *_ = read_outcomes(agent, vectors, *find_outcomes(agent, vectors, spans))
    accepted = {bounds: m.entity.id for bounds, m in gold.mentions.items() if m.entity}
    judged = [[accepted[b]] if b in accepted else gold.rejected.get(b, []) for b in (*own, *given)]
    is_judged = np.zeros(len(outcomes), bool)
    for nth in range(max(map(len, judged))):
        is_judged |= outcomes.are([ids[nth] if nth < len(ids) else None for ids in judged])
    is_right = np.array([bounds in accepted for bounds in (*own, *given)])
    return Lessons.of(inputs, outcomes.sizes, is_right, spans.logits == inf, is_judged)


def fit_to_verdicts(
    agent: Agent, lessons: Lessons, *, steps: int, learn_rate: float, anchor_weight: float
) -> dict[str, float]:
    """Train the agent's discriminator by the policy gradient, and return the figures to log.

    Args:
        lessons: What `lessons_from` gave.
        learn_rate: It falls to zero over the `steps`.
        anchor_weight: Of the divergence from the starting policy, on spans with no verdict.
    """
    has_verdict = torch.zeros(len(lessons.sizes), dtype=torch.bool)
    has_verdict[lessons.owners[lessons.is_gold]] = True
    if not len(judged := has_verdict.nonzero()[:, 0]):
        return {}
    others = (~has_verdict).nonzero()[:, 0]
    policy = agent.low_level.discriminator.eval()
    start, optimizer = deepcopy(policy), torch.optim.Adam(policy.parameters())
    rewards, divergences = list[float](), list[float]()
    for step in range(steps):
        rows = [_some(judged, _VERDICTS_IN_BATCH), _some(others, _ANCHORS_IN_BATCH)]
        batch = lessons.take(torch.cat(rows))
        log_chances, is_judged = _log_chances(policy, batch, agent.device)
        with torch.no_grad():
            before, _ = _log_chances(start, batch, agent.device)
        n = len(rows[0])
        signs = 2 * batch.is_mention[:n].to(log_chances) - 1
        reward = (signs * (log_chances.exp() * is_judged)[:n].sum(1)).mean()
        gaps = (before - log_chances).masked_fill(before == -inf, 0)
        divergence = (before.exp() * gaps)[n:].sum() / max(len(rows[1]), 1)
        (anchor_weight * divergence - reward).backward()
        optimizer.param_groups[0]["lr"] = learn_rate * (1 - step / steps)
        optimizer.step()
        optimizer.zero_grad()
        rewards.append(reward.item())
        divergences.append(divergence.item())
    last = slice(steps * 9 // 10, None)
    return {"reward": fmean(rewards[last]), "divergence": fmean(divergences[last])}


def _some(rows: Tensor, count: int) -> Tensor:
    return rows[torch.randperm(len(rows))[:count]]


def _log_chances(
    policy: torch.nn.Module, batch: Lessons, device: torch.device
) -> tuple[Tensor, Tensor]:
    """`[spans, 1 + most outcomes]` each: log-probabilities, and flags on the judged outcomes."""
    targets = batch.targets(device)
    present = targets.allowed[:, 1:]
    is_judged = torch.zeros_like(present).masked_scatter(present, batch.is_gold.to(device))
    logits = scatter_rows(policy(batch.inputs(device)), present)
    return targets.log_chances(logits), functional.pad(is_judged, (1, 0))
