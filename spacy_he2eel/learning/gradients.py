"""A batch's supervised gradients, gathered in parts where the GPU has no room for all of it."""

from collections.abc import Sequence
from random import Random

import torch

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.batching import in_halves_if_need_be
from spacy_he2eel.learning.lessons import Lesson, Noise
from spacy_he2eel.learning.supervised import supervised_losses


def learn_from(
    agent: Agent,
    lessons: Sequence[Lesson],
    noise: Noise,
    rng: Random,
    *,
    label_smoothing: float,
    weight: float = 1.0,
) -> dict[str, float]:
    """Add to the agent's gradients, and return the weighted losses."""
    parameters = [parameter for parameter in agent.parameters() if parameter.requires_grad]

    def learn(part: Sequence[Lesson]) -> list[tuple[str, float]]:
        losses = supervised_losses(agent, part, noise, rng, label_smoothing=label_smoothing)
        terms = torch.stack(list(losses.values())) * (weight * len(part) / len(lessons))
        # `backward` would leave some of a failed attempt's gradients behind.
        gradients = torch.autograd.grad(terms.sum(), parameters, allow_unused=True)
        own = {
            parameter: gradient.clone(memory_format=torch.contiguous_format)
            for parameter, gradient in zip(parameters, gradients, strict=True)
            if gradient is not None
        }
        for parameter, gradient in own.items():
            parameter.grad = gradient if parameter.grad is None else parameter.grad.add_(gradient)
        return list(zip(losses, terms.tolist(), strict=True))

    totals: dict[str, float] = {}
    for name, loss in in_halves_if_need_be(learn, lessons):
        totals[name] = totals.get(name, 0.0) + loss
    return totals
