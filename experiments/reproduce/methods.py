"""Ways to go on training from a checkpoint."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

from subject import Subject
from torch import nn

from spacy_he2eel.inference.high_level import batch_by_pieces
from spacy_he2eel.learning.gradients import add_gradients
from spacy_he2eel.learning.reinforcement import Figures, PolicyOptimisation
from spacy_he2eel.learning.reward import reward_losses
from spacy_he2eel.learning.samples import Sample
from spacy_he2eel.learning.supervised import supervised_losses
from spacy_he2eel.training.plan import Rates

_POOL = 64
# Near the rates of the paper. Whole episodes would cover too little text.
_ALGORITHM_1 = {"learn_rate": 5e-5, "encoder_learn_rate": 1e-5, "max_episode_steps": 3}


class Method(NamedTuple):
    """`step` adds one step's gradients, and returns its figures."""

    step: Callable[[], Figures]
    companion: nn.Module
    rates: Rates


def control(subject: Subject) -> Method:
    """The supervised stage, continued at the rates of the reinforcement stage."""
    agent, batches, plan = subject.agent, _batches(subject), subject.plan
    losses = partial(
        supervised_losses,
        agent,
        noise=plan.noise,
        rng=subject.rng,
        label_smoothing=plan.supervised.label_smoothing,
    )

    def step() -> Figures:
        return add_gradients([agent.train()], losses, next(batches))

    return Method(step, nn.Module(), plan.rl)


def reward(subject: Subject, *, weight: float = 1) -> Method:
    """The reinforcement stage, as the checkpoint's config has it."""
    agent, plan, samples = subject.agent, subject.plan, subject.samples()
    weight *= plan.rl.reward_weight
    losses = partial(reward_losses, agent, noise=plan.noise, rng=subject.rng, reward_weight=weight)

    def step() -> Figures:
        return add_gradients([agent.train()], losses, list(islice(samples, plan.rl.batch_size)))

    return Method(step, nn.Module(), plan.rl)


def algorithm_1(subject: Subject) -> Method:
    algorithm = replace(subject.plan.rl, **_ALGORITHM_1)  # type: ignore[arg-type]
    optimisation = PolicyOptimisation(subject.agent, algorithm, subject.plan.noise)
    starts = subject.samples()

    def step() -> Figures:
        losses, figures = optimisation.step(starts, subject.rng)
        return losses | figures

    return Method(step, optimisation.behaviour_policy, algorithm)


METHODS: dict[str, Callable[[Subject], Method]] = {
    "control": control,
    "reward": reward,
    "no-reward": partial(reward, weight=0),
    "algorithm-1": algorithm_1,
}


def _batches(subject: Subject) -> Iterator[list[Sample]]:
    samples, pieces = subject.samples(), subject.plan.supervised.batch_pieces
    while pool := list(islice(samples, _POOL)):
        batches = batch_by_pieces(subject.agent, [sample.view for sample in pool], pieces)
        for batch in subject.rng.sample(batches, len(batches)):
            yield [pool[index] for index in batch]
