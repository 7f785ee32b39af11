"""The spans that the table proposes: runs of words that resemble an alias in the word index."""

from collections.abc import Iterable
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.candidates.runs import Runs
from spacy_he2eel.kb.arrays import NO_ROWS, Array
from spacy_he2eel.kb.word_index import holds_terms

_WHOLE = 0.9


class Resembling(NamedTuple):
    """A document's runs, in order."""

    starts: Array  # [runs]
    ends: Array  # [runs]
    cosines: Array  # [runs]


def resembling(lookup: Lookup, *, all_runs: bool = False) -> Resembling:
    """The document's promising runs of words that resemble an alias, or with `all_runs` every one.

    It has none without the word index.
    """
    if "resembling" not in lookup.text_cache:
        find_resembling([lookup])
    return lookup.text_cache["resembling"][all_runs]


def find_resembling(lookups: Iterable[Lookup]) -> None:
    """Works out what `resembling` will answer, for many documents at once."""
    new = {id(x.text_cache): x for x in lookups if "resembling" not in x.text_cache}
    for _, group in groupby(new.values(), key=lambda lookup: id(lookup.words)):
        together, starts, ends = list(group), NO_ROWS, NO_ROWS
        cosines, is_promising = np.zeros(0), np.zeros(0, bool)
        firsts = np.cumsum([0, *(len(x.text) + 1 for x in together)])
        if (index := together[0].words) is not None and index.segments:
            # No run crosses a full stop, so one keeps the documents apart.
            tokens = [token for x in together for token in (*x.text.words, ".")]
            stops = [
                first + b for x, first in zip(together, firsts, strict=False) for b in x.text.breaks
            ]
            starts, ends, cosines, is_promising = Runs(index, tokens, stops).resembling()
        for x, first, (a, b) in zip(
            together, firsts, pairwise(starts.searchsorted(firsts)), strict=False
        ):
            every = Resembling(starts[a:b] - first, ends[a:b] - first, cosines[a:b])
            promising = Resembling(*(column[is_promising[a:b]] for column in every))
            x.text_cache["resembling"] = promising, every


def likely_mentions(lookup: Lookup, proposals: Array, logits: Array) -> Array:
    """Those spans that the evidence of others may draw on.

    Args:
        lookup: The document's.
        proposals: `[proposals, 2]`: start and end words.
        logits: `[proposals]`: the high-level policy's.

    Returns:
        `[mentions, 2]`: those that it favours, that match an alias whole, or that follow a "(".
    """
    runs, words, has_terms = resembling(lookup), lookup.text.words, holds_terms(lookup.words)
    columns = zip(*(column.tolist() for column in runs), strict=True)
    whole = {
        (start, end)
        for start, end, cosine in columns
        if cosine > _WHOLE and (has_terms or end - start > 1 or not words[start].islower())
    }
    are_likely = [
        logit > 0 or (start, end) in whole or (start > 0 and words[start - 1] == "(")
        for (start, end), logit in zip(proposals.tolist(), logits.tolist(), strict=True)
    ]
    return proposals[np.array(are_likely, bool)]
