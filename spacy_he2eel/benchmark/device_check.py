"""Whether a device computes what the CPU does. It needs no download and no data."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
import spacy
import torch
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.benchmark import invented
from spacy_he2eel.benchmark.subject import Figures, n_words, timed
from spacy_he2eel.episode.state import Link, State
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.inference.high_level import View, score_spans
from spacy_he2eel.inference.loop import Episode, Procedure, infer
from spacy_he2eel.learning.samples import Noise
from spacy_he2eel.pipeline.loading import find_linker
from spacy_he2eel.temporary import temporary_folder
from spacy_he2eel.training.plan import ReinforcementPlan, SupervisedPlan
from spacy_he2eel.training.stages import ReinforcementStage, Stage, SupervisedStage

# The most that a span's logit or a link's score may differ from the CPU's in fp32.
_TOLERANCES = {"fp32": 0.01, "bf16": 0.25}
_CHECKED_DOCS = 2
_TIMED_DOCS = {"cpu": 4, "cuda": 512}
# The first one's gradient passes through every layer of the encoder.
_WATCHED = ("encoder.shapes", "high_level.output.weight", "low_level.discriminator.own.weight")


def check_device(device: str) -> Figures:
    """Train and link on `device`, which is "cpu" or "cuda:N", and compare with the CPU.

    Returns the figures to print. Each entry of `"passed"` says whether one check held.
    """
    spacy.util.fix_random_seed(0)
    with temporary_folder() as folder:
        nlp, references = invented.pipeline_and_texts(folder, _TIMED_DOCS[device.split(":")[0]])
        few = references[:_CHECKED_DOCS]
        nlp.to_disk(folder / "from-cpu")
        differences = {"saved_on_cpu": _difference(nlp, _load(folder / "from-cpu", device), few)}
        on_device = nlp  # As in a user's run, its encoder came straight from Hugging Face's loader.
        find_linker(on_device).configure(device=device, precision="auto")
        passed = {"detection": _detects(on_device, few), **_train_each_stage(on_device, few)}
        on_device.to_disk(folder / "from-device")
        on_cpu = _load(folder / "from-device", "cpu")
    for precision in _TOLERANCES:
        find_linker(on_device).configure(precision=precision)
        differences[f"saved_on_device_{precision}"] = _difference(on_cpu, on_device, few)
    for check, difference in differences.items():
        passed[check] = difference <= _TOLERANCES["bf16" if check.endswith("bf16") else "fp32"]
    speeds = {
        f"words_per_second_with_mentions_{name}": {
            inference: _speed(on_device, references, inference=inference, mentions=mentions)
            for inference in ("pipeline", "hierarchical")
        }
        for name, mentions in (("detected", "detect"), ("given", "given"))
    }
    return {"passed": passed, "largest_differences": differences, **speeds}


def _load(folder: Path, device: str) -> Language:
    nlp = spacy.load(folder)
    find_linker(nlp).configure(device=device, precision="fp32")
    return nlp


def _examples(nlp: Language, references: Sequence[Doc]) -> list[Example]:
    return [Example(nlp.make_doc(doc.text), doc) for doc in references]


def _train_each_stage(nlp: Language, references: Sequence[Doc]) -> dict[str, bool]:
    linker = find_linker(nlp)
    agent, texts = linker.agent, linker.labelled_texts(_examples(nlp, references))
    reward = ReinforcementPlan(epochs=1, steps_per_epoch=1)
    algorithm = replace(reward, method="algorithm_1", follow_gold=1)
    passed = {}
    for stage in (
        SupervisedStage("supervised", agent, Noise(), SupervisedPlan(epochs=1)),
        ReinforcementStage(reward.method, agent, Noise(), reward),
        ReinforcementStage(algorithm.method, agent, Noise(), algorithm),
    ):
        stage.set_texts(texts)
        passed[f"{stage.name}_step"] = _learns(agent, stage)
    return passed


def _learns(agent: Agent, stage: Stage) -> bool:
    """Whether its losses are finite, and their gradient reaches and moves each watched weight."""
    before = {name: agent.get_parameter(name).detach().clone() for name in _WATCHED}
    reached = set[str]()

    def note(name: str, gradient: torch.Tensor) -> None:
        if gradient.any():  # Weight decay alone would move it too.
            reached.add(name)

    hooks = [agent.get_parameter(name).register_hook(partial(note, name)) for name in _WATCHED]
    figures = stage.run_epoch(0, Random(0))
    for hook in hooks:
        hook.remove()
    moved = {name for name in reached if not before[name].equal(agent.get_parameter(name))}
    return all(map(math.isfinite, figures.values())) and len(moved) == len(_WATCHED)


def _detects(nlp: Language, references: Sequence[Doc]) -> bool:
    """Whether every gold mention is proposed and scored, as each is an alias."""
    gold = {(row, (e.start, e.end)) for row, doc in enumerate(references) for e in doc.ents}
    return gold <= _scored(nlp, references, detect=True).keys()


def _difference(ours: Language, theirs: Language, references: Sequence[Doc]) -> float:
    """The largest, of a span's logit or a link's score. A link that one lacks differs by 1."""
    differences = np.abs(_logits(ours, references) - _logits(theirs, references)).tolist()
    for detect in (True, False):
        one, other = (_scored(nlp, references, detect=detect) for nlp in (ours, theirs))
        differences += [abs(one[span] - other[span]) for span in one.keys() & other.keys()]
        differences += [1.0] * len(one.keys() ^ other.keys())
    return float(np.max(differences))


def _scored(
    nlp: Language, references: Sequence[Doc], *, detect: bool
) -> dict[tuple[int, Bounds], float]:
    """Each link's score, by text and span, before any is dropped for an overlap or a low score."""
    linker = find_linker(nlp)
    episodes = [
        Episode(State(text), lookup, [] if detect else list(gold.mentions), detect)
        for text, gold, lookup, *_ in linker.labelled_texts(_examples(nlp, references))
    ]
    infer(linker.agent, episodes, Procedure(max_rounds=1))
    return {
        (row, bounds): link.score
        for row, episode in enumerate(episodes)
        for bounds, link in episode.scored.items()
    }


@torch.no_grad()
def _logits(nlp: Language, references: Sequence[Doc]) -> np.ndarray:
    """`[legal spans]`: each one's logit and lift together, with half of the links made."""
    linker = find_linker(nlp)
    agent, texts = linker.agent.eval(), linker.labelled_texts(_examples(nlp, references))
    views = []
    for text, gold, lookup, *_ in texts:
        made = {b: m.entity for b, m in list(gold.mentions.items())[::2] if m.entity}
        names = agent.tokenizer.names([entity.name for entity in made.values()])
        state = State(text).after(map(Link, made, made.values(), names))
        views += [View(state, window, lookup) for window in text.windows]
    span_scores = score_spans(agent, views)
    logits = span_scores.logits + span_scores.lifts
    return logits[span_scores.legal].numpy(force=True)


def _speed(nlp: Language, references: Sequence[Doc], *, inference: str, mentions: str) -> float:
    find_linker(nlp).configure(inference=inference, mentions=mentions, precision="auto")
    list(nlp.pipe(_unlinked(nlp, references[:1], with_mentions=mentions == "given")))
    docs = _unlinked(nlp, references, with_mentions=mentions == "given")
    return n_words(docs) / timed(lambda: list(nlp.pipe(docs)))[1]


def _unlinked(nlp: Language, references: Sequence[Doc], *, with_mentions: bool) -> list[Doc]:
    docs = [nlp.make_doc(reference.text) for reference in references]
    for doc, reference in zip(docs, references, strict=True) if with_mentions else ():
        doc.set_ents([spacy.tokens.Span(doc, e.start, e.end, e.label_) for e in reference.ents])
    return docs
