"""The verdicts stage: the low-level policy is rewarded for accepted links, and not for rejected."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from spacy.training import Example
from spacy.training.batchers import minibatch_by_words
from tqdm import tqdm

from spacy_he2eel.learning.lessons import Lessons
from spacy_he2eel.learning.verdicts import fit_to_verdicts, lessons_from
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.training.corpora import labelled_texts

_WORDS_AT_ONCE = 20_000


@dataclass(frozen=True)
class VerdictsPlan:
    """`[stages.verdicts]`. `anchor_weight` holds the policy where there is no verdict."""

    corpus: str | None = None
    epochs: int = 0
    steps_per_epoch: int = 100
    learn_rate: float = 3e-4
    anchor_weight: float = 1.0


def learn_from_verdicts(
    linker: Linker, examples: Sequence[Example], plan: VerdictsPlan, _: Random
) -> dict[str, float]:
    """Fit the agent's discriminator, and return the figures to log."""
    progress = tqdm(examples, "verdicts", leave=False, mininterval=2, disable=None)
    batches = (labelled_texts(linker, b) for b in minibatch_by_words(progress, _WORDS_AT_ONCE))
    if not (read := [own for texts in batches for own in lessons_from(linker.agent, texts)]):
        return {}
    return fit_to_verdicts(
        linker.agent,
        Lessons.joined(read),
        steps=plan.epochs * plan.steps_per_epoch,
        learn_rate=plan.learn_rate,
        anchor_weight=plan.anchor_weight,
    )
