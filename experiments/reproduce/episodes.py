"""Whole episodes under the current policy, with what the critic said along the way."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import torch

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.inference.high_level import score_spans
from spacy_he2eel.learning.reinforcement import PolicyOptimisation
from spacy_he2eel.learning.rollout import Transition, act
from spacy_he2eel.learning.samples import Sample

# A policy that has gone wrong may pick every word.
_MAX_STEPS = 60
_AT_ONCE = 8


class Step(NamedTuple):
    """`value` is of the state before it, and None where it was not asked for."""

    transition: Transition
    value: float | None


@torch.no_grad()
def play(
    agent: Agent, critic: PolicyOptimisation, starts: Sequence[Sample], *, value_every: int = 1
) -> list[list[Step]]:
    """Sampled with the same random numbers each time, and without using up the caller's."""
    episodes: list[list[Step]] = [[] for _ in starts]
    agent.eval()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        for first in range(0, len(starts), _AT_ONCE):
            running = dict(enumerate(starts[first : first + _AT_ONCE], first))
            for number in range(_MAX_STEPS):
                steps = _step(agent, critic, list(running.values()), number % value_every == 0)
                for row, step in zip(running, steps, strict=True):
                    episodes[row].append(step)
                following = {row: episodes[row][-1].transition.next_sample() for row in running}
                if not (running := {row: sample for row, sample in following.items() if sample}):
                    break
    return episodes


def returns(episode: Sequence[Step], discount: float) -> list[float]:
    """What was earned from each step on."""
    earned, from_the_end = 0.0, []
    for step in reversed(episode):
        from_the_end.append(earned := step.transition.reward + discount * earned)
    return from_the_end[::-1]


def _step(
    agent: Agent, critic: PolicyOptimisation, samples: list[Sample], judged: bool
) -> list[Step]:
    transitions = act(agent, samples, Random(0), wrong_reward=-1, follow_gold=0)
    if not judged:
        return [Step(transition, None) for transition in transitions]
    span_scores = score_spans(agent, [sample.view for sample in samples])
    return list(map(Step, transitions, critic.values(samples, span_scores).tolist()))
