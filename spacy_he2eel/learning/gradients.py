"""A batch's gradients, gathered in parts where the GPU has no room for all of it."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from random import Random, random
from typing import TypeVar

import torch
from torch import nn

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.inference.batching import in_halves_if_need_be
from spacy_he2eel.inference.high_level import batch_by_pieces
from spacy_he2eel.learning.samples import LabelledText, Noise, draw_sample
from spacy_he2eel.learning.supervised import Losses, supervised_losses

_Item = TypeVar("_Item")

_UPDATE_BATCH_PIECES = 4096


def learn_from_texts(agent: Agent, texts: Sequence[LabelledText], noise: Noise) -> float:
    """Add the supervised gradients of all the texts' windows, and return the loss.

    No optimizer is stepped.
    """
    rng, loss = Random(random()), 0.0
    losses = partial(supervised_losses, agent.train(), noise=noise, rng=rng)
    samples = [
        draw_sample(agent, labelled, window, noise, rng)
        for labelled in texts
        for window in labelled.text.windows
    ]
    for batch in batch_by_pieces(agent, [sample.view for sample in samples], _UPDATE_BATCH_PIECES):
        part, share = [samples[i] for i in batch], len(batch) / len(samples)
        loss += sum(add_gradients([agent], losses, part, weight=share).values())
    return loss


def add_gradients(
    modules: Iterable[nn.Module],
    mean_losses: Callable[[Sequence[_Item]], Losses],
    batch: Sequence[_Item],
    *,
    weight: float = 1.0,
) -> dict[str, float]:
    """Add a batch's gradients to the modules' parameters, in parts if the GPU runs out of room.

    Args:
        mean_losses: Gives the scalar losses, by name, as means over any part of `batch`.
        weight: Multiplies the losses, and so the gradients.

    Returns:
        The weighted losses, by name.
    """
    parameters = [p for module in modules for p in module.parameters() if p.requires_grad]

    def learn(part: Sequence[_Item]) -> list[tuple[str, float]]:
        if not (losses := mean_losses(part)):
            return []
        terms = torch.stack(list(losses.values())) * (weight * len(part) / len(batch))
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
    for name, loss in in_halves_if_need_be(learn, batch):
        totals[name] = totals.get(name, 0.0) + loss
    return totals
