"""Figure 3: Eq. 8 against a plain value network, each with and without the baseline in Eq. 7."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import sqrt
from pathlib import Path
from statistics import fmean

import typer
from episodes import play, returns
from jobs import Result, run_jobs
from subject import Subject
from torch import Tensor, nn
from torch.optim import Adam

from spacy_he2eel.inference.high_level import SpanScores
from spacy_he2eel.learning.optimizer import AgentOptimizer
from spacy_he2eel.learning.reinforcement import PolicyOptimisation
from spacy_he2eel.learning.samples import Sample

_HIDDEN, _NETWORK_RATE = 128, 3e-3
# Far above the stage's own, so that a few steps show where each critic leads.
_ACTOR_RATE = 1e-3
_POINTS, _VALUE_EVERY = 4, 4


class Variant(PolicyOptimisation):
    """Only the actor learns, and the network if there is one: any difference is the critic's."""

    def __init__(self, subject: Subject, *, has_network: bool, has_baseline: bool) -> None:
        algorithm = replace(
            subject.plan.rl, low_level_rate=0, mention_loss_weight=0, max_episode_steps=0
        )
        super().__init__(subject.agent, algorithm, subject.plan.noise)
        self._has_network, self._has_baseline = has_network, has_baseline
        width = subject.agent.encoder.width
        self._network = nn.Sequential(nn.Linear(width, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, 1))
        self._adam = Adam(self._network.parameters(), _NETWORK_RATE)

    def values(self, samples: Sequence[Sample], span_scores: SpanScores) -> Tensor:
        if not self._has_network:
            return super().values(samples, span_scores)
        return self._network(span_scores.encoding.means.detach())[:, 0]

    def advantages(self, rewards: Tensor, values: Tensor, next_values: Tensor) -> Tensor:
        errors = super().advantages(rewards, values, next_values)
        if self._has_network:
            errors.square().mean().backward()
            self._adam.step()
            self._adam.zero_grad()
        return (errors if self._has_baseline else errors + values).detach()


def main(checkpoint: Path, corpus: Path, output: Path, steps: int = 120, windows: int = 16) -> None:
    """Writes a curve for each variant into OUTPUT."""
    jobs = {
        f"{critic}-{baseline}": partial(_curve, corpus, critic, baseline, steps, windows)
        for critic in ("paper", "network")
        for baseline in ("with", "without")
    }
    run_jobs(jobs, checkpoint, output)


def _curve(
    corpus: Path, critic: str, baseline: str, steps: int, windows: int, checkpoint: Path
) -> Result:
    subject = Subject(checkpoint, corpus)
    variant = Variant(subject, has_network=critic == "network", has_baseline=baseline == "with")
    optimizer, starts = AgentOptimizer(subject.agent), subject.samples()
    dev = subject.first_dev_windows(windows)
    curve = [{"step": 0, **_measure(subject, variant, dev)}]
    for step in range(1, steps + 1):
        variant.step(starts, subject.rng)
        optimizer.step(learn_rate=_ACTOR_RATE, encoder_learn_rate=0)
        if step * _POINTS % steps < _POINTS:
            curve.append({"step": step, **_measure(subject, variant, dev)})
    return {"curve": curve}


def _measure(subject: Subject, variant: Variant, dev: Sequence[Sample]) -> dict[str, object]:
    episodes = play(subject.agent, variant, dev, value_every=_VALUE_EVERY)
    errors = [
        [
            (s.value - earned) ** 2
            for s, earned in zip(e, returns(e, subject.plan.rl.discount), strict=True)
            if s.value is not None
        ]
        for e in episodes
    ]
    rewards = [sum(step.transition.reward for step in episode) for episode in episodes]
    by_window = [sqrt(fmean(squares)) for squares in errors]
    return {"value_error": by_window, "reward": rewards}


if __name__ == "__main__":
    typer.run(main)
