"""The distil stage: some of the encoder's layers learn to give what all of them gave."""

import copy
from collections import deque
from collections.abc import Sequence
from itertools import cycle
from random import Random
from statistics import fmean

import torch
from spacy.training import Example
from torch.nn import functional
from tqdm import trange

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.episode.state import Markup, State, mark_up
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.inference.batching import batch_by_length
from spacy_he2eel.pipeline.aligned_doc import AlignedDoc
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.training.plan import DistilPlan

_WARM_UP_STEPS, _STEPS_REPORTED = 15, 20


def require_layers(agent: Agent, plan: DistilPlan) -> None:
    """Raise He2eelError unless the agent's encoder can be cut to `plan.layers`."""
    transformer = agent.encoder.transformer
    if not hasattr(getattr(transformer, "encoder", None), "layer"):
        raise He2eelError("[stages.distil] needs an encoder whose layers are laid out as BERT's.")
    depth, layers = len(transformer.encoder.layer), list(plan.layers)
    if not layers or layers != sorted(set(layers).intersection(range(depth))):
        raise He2eelError(
            f"stages.distil.layers = {layers}: it must list the layers to keep, in rising order, "
            f"from 0 to {depth - 1}."
        )


def distil(
    linker: Linker, examples: Sequence[Example], plan: DistilPlan, rng: Random
) -> dict[str, float]:
    """Cut the linker's encoder, and train it on the examples' words. No label or table is read.

    Returns the figure to log: the mean loss of the last steps.
    """
    agent = linker.agent.eval()
    teacher = copy.deepcopy(agent.encoder)
    agent.keep_layers(list(plan.layers))
    markups = _markups(linker, examples, plan.steps * plan.batch_pieces, rng)
    batches = batch_by_length([len(markup.pieces) for markup in markups], plan.batch_pieces)
    shuffled, losses = cycle(rng.sample(batches, len(batches))), deque[float]([], _STEPS_REPORTED)
    optimizer = torch.optim.AdamW(agent.encoder.transformer.encoder.parameters(), fused=True)
    for step in trange(plan.steps, desc="distil", leave=False, mininterval=2, disable=None):
        scale = min((step + 1) / _WARM_UP_STEPS, 1 - step / plan.steps)
        optimizer.param_groups[0]["lr"] = scale * plan.learn_rate
        inputs = [markups[row] for row in next(shuffled)]
        with torch.no_grad():
            targets = teacher(inputs)
        loss = torch.stack([*map(functional.mse_loss, agent.encoder(inputs), targets)]).sum()
        loss.backward()
        optimizer.step()
        agent.zero_grad()
        losses.append(loss.item())
    return {"loss_distil": fmean(losses)}


def _markups(
    linker: Linker, examples: Sequence[Example], n_pieces: int, rng: Random
) -> list[Markup]:
    """The windows of random texts, with no links, until they hold `n_pieces`."""
    agent, get_spans, markups = linker.agent, linker.model.shims[0].get_spans, []
    for example in rng.sample(examples, len(examples)):
        doc = example.predicted
        text = AlignedDoc(doc, agent, get_spans([doc])[0], split_tokens=True).text
        own = [mark_up(State(text), window, agent.frame) for window in text.windows]
        markups += own
        if (n_pieces := n_pieces - sum(len(markup.pieces) for markup in own)) <= 0:
            break
    if not markups:
        raise He2eelError("The text for the distil stage has no words.")
    return markups
