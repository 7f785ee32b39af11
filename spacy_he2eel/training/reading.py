"""The reader's stages, which need nothing of the first pass, and its weight beside that."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
import spacy
import torch
from spacy.training import Example
from spacy.training.batchers import minibatch_by_words
from spacy.util import minibatch
from torch import nn

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.hugging_face import load_encoder
from spacy_he2eel.agent.reader import Reader
from spacy_he2eel.episode.close_call import CloseCall
from spacy_he2eel.episode.gold import GoldMention
from spacy_he2eel.episode.state import State
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.inference.loop import Episode, infer_unread
from spacy_he2eel.inference.reading import close_calls, readings_of
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.learning.gradients import add_gradients
from spacy_he2eel.learning.reading import fit_weights, reading_losses
from spacy_he2eel.learning.samples import Noise
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.loading import find_linker
from spacy_he2eel.pipeline.open_tables import open_table
from spacy_he2eel.training.close_calls import calls_in
from spacy_he2eel.training.corpora import by_table, labelled_texts
from spacy_he2eel.training.plan import ReaderPlan
from spacy_he2eel.training.stages import Stage

_WORDS_AT_ONCE = 20_000
# Attention dropout rules out the fused kernel.
_NO_ATTENTION_DROPOUT = {"attention_probs_dropout_prob": 0.0}


class ReaderStage(Stage):
    """An agent that has no reader gets the one that `plan.name` names."""

    def __init__(self, name: str, agent: Agent, noise: Noise, plan: ReaderPlan) -> None:
        if agent.low_level.reader is None:
            agent.set_reader(_new_reader(name, plan.name))
        super().__init__(name, agent, noise, nn.Module())
        self._plan, self._calls = plan, list[CloseCall]()

    def read(self, linker: Linker, examples: Sequence[Example], rng: Random) -> None:
        """Train on these texts' mentions from now on."""
        self._calls = list(_calls(self.name, linker, examples, rng))

    def _train(self, epoch: int, rng: Random) -> None:
        reader, plan, total = self._agent.low_level.reader, self._plan, len(self._calls)
        assert reader is not None
        losses_of = partial(reading_losses, reader.train())
        with (
            reader.encoder.training_only_last(plan.trained_layers),
            self._progress(epoch, plan.epochs, total) as bar,
        ):
            for step, batch in enumerate(
                minibatch(rng.sample(self._calls, total), plan.batch_size)
            ):
                done = step * plan.batch_size + len(batch) / 2
                losses = add_gradients([reader], losses_of, batch)
                self._step(losses, plan, (epoch + done / total) / plan.epochs)
                bar.update(len(batch))
        reader.eval()
        self._record({"close_calls": total})


def require_readable(
    stage: str, linker: Linker, examples: Sequence[Example], plan: ReaderPlan
) -> None:
    """Raise now what the stage would raise, so that it costs no training."""
    next(_calls(stage, linker, examples, Random(0)))
    if linker.agent.low_level.reader is None:
        _new_reader(stage, plan.name)


def _calls(
    stage: str, linker: Linker, examples: Sequence[Example], rng: Random
) -> Iterator[CloseCall]:
    call = None
    for path, own in by_table(examples).items():
        if path is None and not isinstance(linker.kb, DiskKB):
            raise He2eelError(f"The {stage} stage needs a DiskKB or a table.")
        store = open_table(path) if path else linker.kb.store
        for call in calls_in([example.reference for example in own], store, rng):
            yield call
    if call is None:
        raise He2eelError(f"No mention in the text for the {stage} stage has a namesake.")


def _new_reader(stage: str, name: str) -> Reader:
    if not (Path(name) / "config.cfg").exists():
        return Reader(*load_encoder(name, _NO_ATTENTION_DROPOUT, setting=f"stages.{stage}.name"))
    if (reader := find_linker(spacy.load(name)).agent.low_level.reader) is None:
        raise He2eelError(f"The pipeline {name} has no reader to start from.")
    return reader


@torch.no_grad()
def weigh_reader(linker: Linker, dev: Sequence[Example]) -> dict[str, float]:
    """Fit any reader's weight on text that it has not learned from, and return figures to log."""
    agent, inputs, answers = linker.agent, [], []
    if (reader := agent.low_level.reader) is None:
        return {}
    for batch in minibatch_by_words(dev, _WORDS_AT_ONCE):
        texts, judged = labelled_texts(linker, batch, warn=False), []
        episodes = [Episode(State(labelled.text), labelled.lookup) for labelled in texts]
        infer_unread(agent, episodes, linker.procedure)
        for episode, (text, gold, *_) in zip(episodes, texts, strict=True):
            for link, call in close_calls(State(text), episode.state, agent.architecture.margins):
                right = gold.mentions.get(link.bounds, GoldMention(None)).entity
                if right and right.id in (ids := [entity.id for entity in call.candidates]):
                    judged.append((link, call))
                    answers.append(ids.index(right.id))
        readings = readings_of(reader, [call for _, call in judged])
        for (link, _), own in zip(judged, readings, strict=True):
            inputs.append(np.c_[np.log([score for _, score in link.ranking[: len(own)]]), own])
    if not inputs:
        return {}
    with torch.enable_grad():
        reader.weights.copy_(weights := fit_weights(inputs, answers))

    def accuracy(mix: Sequence[float]) -> float:
        pairs = zip(inputs, answers, strict=True)
        return sum(int((own @ mix).argmax()) == right for own, right in pairs) / len(inputs)

    return {
        "reader_weight": weights[1].item(),
        "close_acc_unread": accuracy([1, 0]),
        "close_acc_reader": accuracy([0, 1]),
        "close_acc": accuracy(weights.tolist()),
    }
