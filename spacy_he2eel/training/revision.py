"""The revision stage: a reviser is fitted to the first round of the best pipeline so far."""

from collections.abc import Iterator, Sequence
from random import Random

from spacy.util import minibatch
from tqdm import tqdm

from spacy_he2eel.learning.revision import Lesson, fit_reviser, lessons_from
from spacy_he2eel.learning.samples import LabelledText
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.training.plan import RevisionPlan

_TEXTS_AT_ONCE = 32
_MOST_READINGS = 3


def add_reviser(
    linker: Linker, texts: Sequence[LabelledText], plan: RevisionPlan, rng: Random
) -> dict[str, float]:
    """Returns the figures to log. Where the first round finds nothing, nothing is added."""
    agent, lessons = linker.agent, list[Lesson]()
    read = tqdm(list(_readings(texts, plan.words, rng)), "revision", leave=False, mininterval=2)
    for batch in minibatch(read, _TEXTS_AT_ONCE):
        lessons += lessons_from(agent, batch, linker.procedure, rng)
    if not lessons:
        return {}
    reviser, loss = fit_reviser(lessons, rng, epochs=plan.epochs, learn_rate=plan.learn_rate)
    agent.set_reviser(reviser)
    return {"loss_revision": loss}


def _readings(texts: Sequence[LabelledText], words: int, rng: Random) -> Iterator[LabelledText]:
    """A sample of a large corpus, or a small one several times, each with other parts withheld."""
    for _ in range(_MOST_READINGS):
        for labelled in rng.sample(texts, len(texts)):
            yield labelled
            if (words := words - len(labelled.text)) <= 0:
                return
