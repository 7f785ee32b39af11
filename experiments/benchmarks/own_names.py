"""Where the names go that one row alone has, each by itself in a sentence."""

from collections import Counter
from pathlib import Path

import typer

from spacy_he2eel.cli.options import ColumnOption
from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.formats.tables.reading import Reading
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.kb.keys import alias_key
from spacy_he2eel.pipeline.loading import load_pipeline


def main(
    table: Path, column: ColumnOption = None, model: str = "starter", frame: str = "{} said so."
) -> None:
    reading = Reading.of_flags(column, None)
    nlp, linker = load_pipeline(model, kb=table, inference=None, gpu_id=-1, reading=reading)
    assert isinstance(linker.kb, DiskKB)
    records = linker.kb.store.records(linker.kb.store.numbers())
    bearers = Counter(key for r in records for key in {alias_key(a.alias) for a in r.aliases})
    alone = [r.entity for r in records if bearers[alias_key(r.entity.name)] == 1]
    outcomes = Counter[str]()
    for entity, doc in zip(alone, nlp.pipe(frame.format(e.name) for e in alone), strict=True):
        start = frame.index("{}")
        inside = (
            e for e in doc.ents if e.start_char < start + len(entity.name) and e.end_char > start
        )
        ids = {ent.kb_id_ for ent in inside} - {NIL}
        if is_wrong := bool(ids - {entity.id}):
            print(doc.text, [(ent.text, ent._.kb_name) for ent in doc.ents])
        outcomes["another row" if is_wrong else "its row" if ids else "no link"] += 1
    print(dict(outcomes))


if __name__ == "__main__":
    typer.run(main)
