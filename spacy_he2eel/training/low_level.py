"""The low-level stage: the discriminator is fitted by itself, on inputs that are computed once.

That makes a step cheap, and lets each mix spans from hundreds of tables.
"""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from random import Random

import torch
from pydantic import PositiveFloat
from spacy.training import Example
from spacy.training.batchers import minibatch_by_words
from tqdm import tqdm

from spacy_he2eel.learning.lessons import Lessons
from spacy_he2eel.learning.low_level import fit_discriminator, lessons_from
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.training.corpora import KIND, OWN_KB, labelled_texts

_WORDS_AT_ONCE = 20_000


@dataclass(frozen=True)
class LowLevelPlan:
    """`[stages.low_level]`. `emphasis` multiplies the weight of some kinds of table."""

    epochs: int = 0
    steps_per_epoch: int = 550
    batch_size: int = 256
    learn_rate: float = 1e-3
    emphasis: Mapping[str, PositiveFloat] = field(default_factory=dict)


def fit_low_level(
    linker: Linker, examples: Sequence[Example], plan: LowLevelPlan, rng: Random
) -> dict[str, float]:
    """Fit the agent's discriminator, and return the figures to log."""
    if unknown := plan.emphasis.keys() - {_kind_and_table(example)[0] for example in examples}:
        problem = f"stages.low_level.emphasis names {min(unknown)!r}, which is no text's kind."
        warnings.warn(problem, stacklevel=2)
    if not (read := list(read_lessons(linker, examples, rng))):
        return {}
    return {"loss_link": fit_to_lessons(linker, read, plan)}


def read_lessons(
    linker: Linker, examples: Sequence[Example], rng: Random
) -> Iterator[tuple[str, Lessons]]:
    """Yield the discriminator's inputs and answers in batches, each after its kind of table."""
    progress = tqdm(examples, "low_level", leave=False, mininterval=2, disable=None)
    for (kind, _), group in groupby(progress, key=_kind_and_table):
        for batch in minibatch_by_words(group, _WORDS_AT_ONCE):
            texts = labelled_texts(linker, batch, warn=False)
            yield from ((kind, lessons) for lessons in lessons_from(linker.agent, texts, rng))


def fit_to_lessons(
    linker: Linker, read: Sequence[tuple[str, Lessons]], plan: LowLevelPlan
) -> float:
    """Fit the discriminator to what `read_lessons` gave, and return the last epoch's mean loss.

    A kind of table counts by the square root of its spans, times its `plan.emphasis`.
    """
    sizes = Counter[str]()
    for kind, lessons in read:
        sizes[kind] += len(lessons.sizes)
    weights = [
        torch.full((len(lessons.sizes),), plan.emphasis.get(kind, 1) * sizes[kind] ** -0.5)
        for kind, lessons in read
    ]
    return fit_discriminator(
        linker.agent,
        Lessons.joined([lessons for _, lessons in read]),
        torch.cat(weights),
        shape=(plan.epochs, plan.steps_per_epoch, plan.batch_size),
        learn_rate=plan.learn_rate,
    )


def _kind_and_table(example: Example) -> tuple[str, str]:
    table = example.reference.user_data.get(OWN_KB, "")
    return example.reference.user_data.get(KIND, table), table
