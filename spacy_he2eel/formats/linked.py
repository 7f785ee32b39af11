"""What `he2eel link` reads, and the records it prints."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from spacy.tokens import Doc

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.jsonl import read_numbered_texts
from spacy_he2eel.formats.lines import format_suffix, place, read_lines

Record = dict[str, Any]


def read_inputs(path: Path, input_format: str | None, *, max_chars: int) -> Iterator[Record]:
    """Records with a "text". Without a format, .jsonl is JSONL and anything else is one text."""
    input_format = input_format or ("jsonl" if format_suffix(path) == ".jsonl" else "text")
    records: Iterator[tuple[int, Record]]
    if input_format == "jsonl":
        records = read_numbered_texts(path)
    elif input_format == "lines":
        records = (
            (number, {"id": f"{path}:{number}", "text": line.rstrip("\r\n")})
            for number, line in enumerate(read_lines(path), 1)
            if line.strip()
        )
    else:
        records = iter([(1, {"id": str(path), "text": "".join(read_lines(path))})])
    for number, record in records:
        if len(record["text"]) > max_chars:
            raise He2eelError(
                f"{place(path, number)}: the text has {len(record['text']):,} characters, and the "
                f"limit is {max_chars:,}. Split it, or pass --input-format lines."
            )
        yield record


def linked_record(record: Record, doc: Doc) -> Record:
    spans = [
        {
            "start": ent.start_char,
            "end": ent.end_char,
            "kb_id": ent.kb_id_,
            "label": ent.label_,
            "name": ent._.kb_name,
            "score": None if ent._.kb_score is None else round(ent._.kb_score, 4),
        }
        for ent in doc.ents
    ]
    return {**record, "spans": spans}
