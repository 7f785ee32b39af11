"""F1 on short texts when each is a document, and when many are the lines of one."""

from pathlib import Path

import typer
from spacy.util import minibatch

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.formats.corpora.corpus import read_records
from spacy_he2eel.formats.corpora.findings import Findings
from spacy_he2eel.pipeline.loading import load_pipeline


def main(kb: Path, data: Path, model: str = "starter", lines: int = 40) -> None:
    nlp, _ = load_pipeline(model, kb=kb, inference=None, gpu_id=-1)
    records = list(read_records(data, Findings()))
    for size in (1, lines):
        files, gold = list[str](), set[tuple[int, int, int, str]]()
        for number, some in enumerate(minibatch(records, size)):
            files.append("\n".join(record.text for record in some))
            shift = 0
            for record in some:
                links = (m for m in record.mentions if m.kb_id != NIL)
                gold |= {(number, shift + m.start_char, shift + m.end_char, m.kb_id) for m in links}
                shift += len(record.text) + 1
        made = {
            (number, ent.start_char, ent.end_char, ent.kb_id_)
            for number, doc in enumerate(nlp.pipe(files))
            for ent in doc.ents
            if ent.kb_id_ != NIL
        }
        print(f"{size} to a file: F1 {200 * len(made & gold) / (len(made) + len(gold)):.1f}")


if __name__ == "__main__":
    typer.run(main)
