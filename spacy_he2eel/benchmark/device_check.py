"""Whether a device computes what the CPU does. It needs no download and no data."""

import math
from collections.abc import Sequence
from pathlib import Path
from random import Random

import numpy as np
import spacy
import torch
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example

from spacy_he2eel.benchmark import invented
from spacy_he2eel.benchmark.subject import Figures, n_words, timed
from spacy_he2eel.episode.state import Link, State
from spacy_he2eel.inference.high_level import View, score_spans
from spacy_he2eel.learning.samples import Noise
from spacy_he2eel.pipeline.loading import find_linker
from spacy_he2eel.temporary import temporary_folder
from spacy_he2eel.training.plan import ReinforcementPlan, SupervisedPlan
from spacy_he2eel.training.stages import ReinforcementStage, SupervisedStage

# The most that a span's logit or a link's score may differ from the CPU's in fp32.
_TOLERANCES = {"fp32": 0.01, "bf16": 0.25}
_CHECKED_DOCS = 2
_TIMED_DOCS = {"cpu": 4, "cuda": 512}


def check_device(device: str) -> Figures:
    """Each entry of `"passed"` says whether one check held."""
    spacy.util.fix_random_seed(0)
    with temporary_folder() as folder:
        nlp, references = invented.pipeline_and_texts(folder, _TIMED_DOCS[device.split(":")[0]])
        few = references[:_CHECKED_DOCS]
        nlp.to_disk(folder / "from-cpu")
        differences = {"saved_on_cpu": _difference(nlp, _load(folder / "from-cpu", device), few)}
        on_device = nlp  # As in a user's run, its encoder came straight from Hugging Face's loader.
        find_linker(on_device).configure(device=device, precision="auto")
        passed = _train_each_stage(on_device, few)
        on_device.to_disk(folder / "from-device")
        on_cpu = _load(folder / "from-device", "cpu")
    for precision in _TOLERANCES:
        find_linker(on_device).configure(precision=precision)
        differences[f"saved_on_device_{precision}"] = _difference(on_cpu, on_device, few)
    for check, difference in differences.items():
        passed[check] = difference <= _TOLERANCES["bf16" if check.endswith("bf16") else "fp32"]
    speeds = {mode: _speed(on_device, references, mode) for mode in ("pipeline", "hierarchical")}
    return {
        "passed": passed,
        "largest_differences": differences,
        "words_per_second_with_mentions_given": speeds,
    }


def _load(folder: Path, device: str) -> Language:
    nlp = spacy.load(folder)
    find_linker(nlp).configure(device=device, precision="fp32")
    return nlp


def _examples(nlp: Language, references: Sequence[Doc]) -> list[Example]:
    return [Example(nlp.make_doc(doc.text), doc) for doc in references]


def _train_each_stage(nlp: Language, references: Sequence[Doc]) -> dict[str, bool]:
    linker = find_linker(nlp)
    agent, texts = linker.agent, linker.labelled_texts(_examples(nlp, references))
    rl = ReinforcementPlan(epochs=1, steps_per_epoch=1)
    passed = {}
    for stage in (
        SupervisedStage("supervised", agent, Noise(), SupervisedPlan(epochs=1)),
        ReinforcementStage("rl", agent, Noise(), rl),
    ):
        stage.set_texts(texts)
        before = agent.encoder.shapes.detach().clone()  # Its gradient passes through every layer.
        finite = all(map(math.isfinite, stage.run_epoch(0, Random(0)).values()))
        passed[f"{stage.name}_step"] = finite and not before.equal(agent.encoder.shapes)
    return passed


def _difference(ours: Language, theirs: Language, references: Sequence[Doc]) -> float:
    return float(np.abs(_outputs(ours, references) - _outputs(theirs, references)).max())


@torch.no_grad()
def _outputs(nlp: Language, references: Sequence[Doc]) -> np.ndarray:
    """Every span's logit with half of the links made, and each gold mention's score."""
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
    linker.configure(inference="pipeline")
    docs = nlp.pipe(_unlinked(nlp, references))
    scores = [ent._.kb_score for doc in docs for ent in doc.ents]
    return np.append(logits[span_scores.legal].numpy(force=True), scores)


def _speed(nlp: Language, references: Sequence[Doc], inference: str) -> float:
    find_linker(nlp).configure(inference=inference, precision="auto")
    list(nlp.pipe(_unlinked(nlp, references[:1])))
    docs = _unlinked(nlp, references)
    return n_words(docs) / timed(lambda: list(nlp.pipe(docs)))[1]


def _unlinked(nlp: Language, references: Sequence[Doc]) -> list[Doc]:
    """Random weights find no mentions, so they are given."""
    docs = [nlp.make_doc(reference.text) for reference in references]
    for doc, reference in zip(docs, references, strict=True):
        doc.set_ents([spacy.tokens.Span(doc, e.start, e.end, e.label_) for e in reference.ents])
    return docs
