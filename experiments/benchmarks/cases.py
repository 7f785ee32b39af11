"""The share of short texts, each with a table of its own, that get exactly their links."""

from pathlib import Path
from typing import Annotated

import spacy
import srsly
import typer

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.pipeline.loading import load_pipeline


def main(
    cases: Annotated[Path, typer.Argument(help='JSONL: "text", "spans", "entities" and "lang".')],
    model: str = "starter",
) -> None:
    _, linker = load_pipeline(model, kb=None, inference=None, gpu_id=-1)
    records, n_right = list(srsly.read_jsonl(cases)), 0
    for record in records:
        linker.set_kb(record["entities"])
        doc = linker(spacy.blank(record.get("lang", "en")).make_doc(record["text"]))
        made = [(e.start_char, e.end_char, e.kb_id_) for e in doc.ents if e.kb_id_ != NIL]
        if made == [(span["start"], span["end"], span["kb_id"]) for span in record["spans"]]:
            n_right += 1
        else:
            print(f"{record['kind']}: {doc.text!r} got {[(e.text, e.kb_id_) for e in doc.ents]}")
    print(f"{n_right} of {len(records)}")


if __name__ == "__main__":
    typer.run(main)
