"""Whether fine-tuning gained, as far as the held-out texts can tell."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from math import sqrt
from random import Random
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from spacy.tokens import Doc
from spacy.training import Example

from spacy_he2eel.formats.corpora.verdicts import has_verdicts
from spacy_he2eel.pipeline.scorer import in_kb, mentions_of
from spacy_he2eel.training.data_check import plain_text

_HELD_OUT_SHARE = 0.4
# With fewer, an interval would be neither narrow enough to use nor to be trusted.
_LEAST_TEXTS, _LEAST_LINKS = 10, 20
_TOO_FEW = "too few to tell"


def split(docs: Sequence[Doc], is_known: Callable[[Doc], bool]) -> tuple[list[Doc], list[Doc]]:
    """Texts to learn from, and those held out: none, where they would be too few to tell.

    Copies of one text stay on one side. A text that the KB knows already is never held out, nor is
    one with verdicts: they are on the model's own links, and cannot show what it missed.
    """
    texts = dict.fromkeys(plain_text(doc) for doc in docs if not has_verdicts(doc))
    known = {plain_text(doc) for doc in docs if is_known(doc) or has_verdicts(doc)}
    unknown = [text for text in texts if text not in known]
    # At random, since a file may be in order of source, or alternate between two.
    held = set(Random(0).sample(unknown, min(int(len(texts) * _HELD_OUT_SHARE), len(unknown))))
    n_links = {text: n for doc in docs if (text := plain_text(doc)) in held and (n := _links(doc))}
    if len(n_links) < _LEAST_TEXTS or sum(n_links.values()) < _LEAST_LINKS:
        held = set()
    rest = [doc for doc in docs if plain_text(doc) not in held]
    return rest, [doc for doc in docs if plain_text(doc) in held]


class Verdict(NamedTuple):
    """What the command prints. The first three are F1, and the interval is of 95%."""

    dictionary: float | None = None
    starter: float | None = None
    fine_tuned: float | None = None
    gain_interval: Sequence[float] | None = None
    verdict: str = _TOO_FEW

    @classmethod
    def of(cls, dictionary: float, before: Sequence[Example], after: Sequence[Example]) -> Self:
        """Compare the held-out texts as linked `before` and `after` fine-tuning.

        `dictionary` is the baseline's F1. The gain's interval is by the jackknife over texts, since
        the links of one are right or wrong together.
        """
        old, new = _counts(before), _counts(after)
        starter, fine_tuned = (float(_f1(counts.sum(0))) for counts in (old, new))
        without_each = _f1(new.sum(0) - new) - _f1(old.sum(0) - old)
        freedom = len(without_each) - 1
        student_t = 1.96 + 2.8 / freedom  # Within 0.02 of its 97.5th percentile, from 9 up.
        gain, margin = fine_tuned - starter, student_t * sqrt(freedom * without_each.var())
        low, high = round(max(gain - margin, -1), 4), round(min(gain + margin, 1), 4)
        verdict = "better" if low > 0 else "worse" if high < 0 else _TOO_FEW
        return cls(
            round(dictionary, 4), round(starter, 4), round(fine_tuned, 4), [low, high], verdict
        )

    def __str__(self) -> str:
        if self.gain_interval is None:
            return (
                f"The texts are {_TOO_FEW} what fine-tuning gains. That takes {_LEAST_LINKS} links "
                f"in {_LEAST_TEXTS} fully labelled texts, among the {_HELD_OUT_SHARE:.0%} held out."
            )
        low, high = (100 * end for end in self.gain_interval)
        said = f"The held-out texts are {_TOO_FEW} whether it is better"
        if self.verdict != _TOO_FEW:
            said = f"It is {self.verdict} than the starter"
        return f"The trial changed F1 by {low:+.1f} to {high:+.1f} points (95% interval). {said}."


def _links(doc: Doc) -> int:
    return len(in_kb(mentions_of(doc)))


def _counts(examples: Sequence[Example]) -> NDArray[np.float64]:
    """`[different texts, 2]`: the numerator and the denominator of F1."""
    counts = defaultdict[str, NDArray[np.float64]](lambda: np.zeros(2))
    for example in examples:
        made, gold = (in_kb(mentions_of(doc)) for doc in (example.predicted, example.reference))
        counts[plain_text(example.reference)] += (2 * len(made & gold), len(made) + len(gold))
    return np.array(list(counts.values()))


def _f1(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """F1, `[...]`, from its numerators and denominators, `[..., 2]`."""
    return counts[..., 0] / np.maximum(counts[..., 1], 1)
