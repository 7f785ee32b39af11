"""The revision stage: a reviser is fitted to the first round of the best pipeline so far."""

from collections.abc import Iterator, Sequence
from itertools import chain
from random import Random

from spacy.training import Example
from spacy.training.batchers import minibatch_by_words
from tqdm import tqdm

from spacy_he2eel.learning.revision import Lesson, fit_reviser, lessons_from
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.training.corpora import by_table, labelled_texts
from spacy_he2eel.training.plan import RevisionPlan

_WORDS_AT_ONCE, _MOST_READINGS = 20_000, 3


def add_reviser(
    linker: Linker, examples: Sequence[Example], plan: RevisionPlan, rng: Random
) -> dict[str, float]:
    """Fit a new reviser to the linker's first round on the examples, and give it to the agent.

    Returns the figures to log. Where the first round finds nothing, nothing is added.
    """
    agent, lessons = linker.agent, list[Lesson]()
    # By table, so that each is opened once.
    readings = list(chain(*by_table(_readings(examples, plan.words, rng)).values()))
    read = tqdm(readings, "revision", leave=False, mininterval=2, disable=None)
    for batch in minibatch_by_words(read, _WORDS_AT_ONCE):
        texts = labelled_texts(linker, batch, warn=False)
        lessons += lessons_from(agent, texts, linker.procedure, rng, links_only=plan.links_only)
    if not lessons:
        return {}
    reviser, loss = fit_reviser(
        lessons, rng, epochs=plan.epochs, learn_rate=plan.learn_rate, links_only=plan.links_only
    )
    agent.set_reviser(reviser)
    return {"loss_revision": loss}


def _readings(examples: Sequence[Example], words: int, rng: Random) -> Iterator[Example]:
    """A sample of a large corpus, or a small one several times, each with other parts withheld."""
    for _ in range(_MOST_READINGS):
        for example in rng.sample(examples, len(examples)):
            yield example
            if (words := words - len(example)) <= 0:
                return
