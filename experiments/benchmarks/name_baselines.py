"""What a user would try first on a column of names: rapidfuzz, and TF-IDF of character n-grams."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import numpy as np
import typer
from rapidfuzz import fuzz, process, utils
from sklearn.feature_extraction.text import TfidfVectorizer

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.formats.lines import read_lines
from spacy_he2eel.kb.store import Store

_Best = list[tuple[int, float]]  # For each name, its best alias and their score from 0 to 1.
_CUT_OFFS = [step / 100 for step in range(102)]


def labelled_names(path: Path) -> tuple[list[str], list[str]]:
    """Each mention without its text, and its id."""
    records = list(map(json.loads, read_lines(path)))
    pairs = [(r["text"][s["start"] : s["end"]], s["kb_id"]) for r in records for s in r["spans"]]
    return [name for name, _ in pairs], [id for _, id in pairs]


def main(kb: Path, dev: Path, data: Annotated[Path, typer.Argument(help="To score.")]) -> None:
    """Of each library's variants, the one that is best on dev, with its best cut-off there."""
    aliases, ids = zip(*Store.open(kb).aliases(), strict=True)
    scorers = (fuzz.ratio, fuzz.token_sort_ratio, fuzz.token_set_ratio, fuzz.WRatio)
    libraries: dict[str, dict[str, Callable[[Sequence[str]], _Best]]] = {
        "tf-idf": {
            f"{analyzer} {sizes}": partial(_by_tf_idf, aliases, analyzer, sizes)
            for analyzer, sizes in (("char", (3, 3)), ("char_wb", (3, 3)), ("char_wb", (2, 4)))
        },
        "rapidfuzz": {f.__name__: partial(_by_rapidfuzz, aliases, f) for f in scorers},
    }

    def accuracy(found: _Best, gold: Sequence[str], cut_off: float) -> float:
        chosen = (ids[row] if score >= cut_off else NIL for row, score in found)
        return 100 * fmean(map(str.__eq__, chosen, gold))

    (dev_names, dev_gold), (names, gold) = labelled_names(dev), labelled_names(data)
    for library, variants in libraries.items():
        on_dev = {name: find(dev_names) for name, find in variants.items()}
        best, cut_off, name = max(
            (accuracy(found, dev_gold, cut_off), cut_off, name)
            for name, found in on_dev.items()
            for cut_off in _CUT_OFFS
        )
        scores = {"dev": best, "data": accuracy(variants[name](names), gold, cut_off)}
        print(json.dumps({library: name, "cut_off": cut_off, **scores}), flush=True)


def _by_rapidfuzz(aliases: Sequence[str], scorer: Any, names: Sequence[str]) -> _Best:
    choices = list(map(utils.default_process, aliases))
    found = (process.extractOne(utils.default_process(n), choices, scorer=scorer) for n in names)
    return [(best[2], best[1] / 100) if best else (0, 0.0) for best in found]


def _by_tf_idf(
    aliases: Sequence[str], analyzer: str, sizes: tuple[int, int], names: Sequence[str]
) -> _Best:
    vectorizer = TfidfVectorizer(
        analyzer=analyzer, ngram_range=sizes, strip_accents="unicode", dtype=np.float32
    )
    table = vectorizer.fit_transform(aliases).T.tocsr()
    rows = ((row @ table).toarray()[0] for row in vectorizer.transform(names))
    return [(int(cosines.argmax()), float(cosines.max())) for cosines in rows]


if __name__ == "__main__":
    typer.run(main)
