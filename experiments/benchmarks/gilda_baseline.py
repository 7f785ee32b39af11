"""Gilda's time and F1 over an entity table, beside the starter's time outside its networks.

It is no dependency of ours: `pip install gilda`.
"""

import gc
import json
from pathlib import Path

import spacy
import typer
from gilda import Grounder, Term
from gilda.ner import annotate
from gilda.process import normalize
from spacy.scorer import PRFScore

from spacy_he2eel.benchmark.subject import Subject, link_timed, n_words, timed, timing_the_networks
from spacy_he2eel.formats.corpora.corpus import read_docs
from spacy_he2eel.formats.tables.entities import read_entity_table
from spacy_he2eel.pipeline.scorer import in_kb, mentions_of


def main(entities: Path, data: Path, kb: Path) -> None:
    """`kb` is the same table as an indexed KB folder."""
    terms = [
        Term(normalize(alias), alias, "table", row.id, row.name, status, "table")
        for row in read_entity_table(entities)
        for alias, status in ((row.name, "name"), *((alias, "synonym") for alias in row.aliases))
        if normalize(alias).strip()
    ]
    grounder = Grounder(terms)
    # That step downloads models, which are for Gilda's own vocabulary.
    grounder.disambiguate = lambda _, matches, __: matches
    references = list(read_docs(data, spacy.blank("en")))
    texts = [reference.text for reference in references]
    annotate(texts[0], grounder=grounder)  # It indexes on first use.
    found, seconds = timed(lambda: [annotate(text, grounder=grounder) for text in texts])
    score = PRFScore()
    for annotations, reference in zip(found, references, strict=True):
        links = {((a.start, a.end), a.matches[0].term.id) for a in annotations}
        score.score_set(links, in_kb(mentions_of(reference)))
    nlp, linker = Subject("starter", data, kb, gpu_id=-1).load()
    gc.freeze()  # Gilda's millions of objects are not ours to collect.
    with timing_the_networks(linker) as in_networks:
        outside = link_timed(nlp, references)[1] - sum(in_networks)
    figures = {
        "words_per_second": n_words(references) / seconds,
        "f1": 100 * score.fscore,
        "our_words_per_second_outside_networks": n_words(references) / outside,
        "our_time_outside_networks_over_gilda": outside / seconds,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    typer.run(main)
