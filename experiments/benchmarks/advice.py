"""What each edit that the docs advise does to the starter, on texts that did not suggest it."""

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from random import Random
from typing import Annotated

import typer
from spacy.training import Example

from spacy_he2eel.evaluation.prediction import predict
from spacy_he2eel.formats.corpora.corpus import read_docs
from spacy_he2eel.kb.rules import tokens_of
from spacy_he2eel.pipeline.loading import load_pipeline
from spacy_he2eel.pipeline.scorer import in_kb, mentions_of, score_links


def main(
    kb: Path,
    seen: Annotated[Path, typer.Argument(help="The texts whose errors a user would see.")],
    scored: Path,
    documents: int = 50,
) -> None:
    """Prints precision, recall and F1 after each kind of edit, and how many edits that took."""
    nlp, linker = load_pipeline("starter", kb=kb, inference=None, gpu_id=-1)
    pool, held_out = (list(read_docs(path, nlp, kb=linker.kb)) for path in (seen, scored))

    def report(advice: str, n_edits: int) -> None:
        scores = score_links(predict(nlp, linker, held_out))
        shown = {key: round(100 * scores[f"link_{key}"], 1) for key in "prf"}
        print(json.dumps({"advice": advice, "edits": n_edits, **shown}), flush=True)

    report("none", 0)
    for threshold in (0.2, 0.5):
        with linker.configured(threshold=threshold):
            report(f"threshold {threshold}", 1)
    examples = predict(nlp, linker, Random(0).sample(pool, min(documents, len(pool))))
    for field, pairs in _edits(examples).items():
        linker.set_kb(kb)
        linker.entity_vectors()
        for words, id in (pairs := [pair for pair in pairs if pair[1] in linker.kb]):
            linker.kb.add(id, **{field: words})
        report(field, len(pairs))


def _edits(examples: Iterable[Example]) -> dict[str, list[tuple[str, str]]]:
    """A rule is made only where none of the texts speaks against it."""
    missed, wrong, right = (set[tuple[str, str]]() for _ in range(3))
    for example in examples:
        gold, made = (in_kb(mentions_of(doc)) for doc in (example.reference, example.predicted))
        unlabelled = {link for link in made - gold if not _overlaps_its_entity(link, gold)}
        for pairs, links in ((missed, gold - made), (wrong, unlabelled), (right, gold)):
            pairs.update((example.reference.text[start:end], id) for (start, end), id in links)
    meant = {(tokens_of(words), id) for words, id in right}
    n_meanings = Counter(tokens for tokens, _ in meant)
    return {
        "aliases": sorted(missed),
        "always": sorted(pair for pair in missed if n_meanings[tokens_of(pair[0])] == 1),
        "never": sorted(pair for pair in wrong if (tokens_of(pair[0]), pair[1]) not in meant),
    }


def _overlaps_its_entity(
    link: tuple[tuple[int, int], str], gold: Iterable[tuple[tuple[int, int], str]]
) -> bool:
    (start, end), id = link
    return any(other == id and first < end and start < last for (first, last), other in gold)


if __name__ == "__main__":
    typer.run(main)
