"""What `he2eel link` writes: JSONL, CSV, a DocBin or a page."""

import csv
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import smart_open
from spacy.tokens import Doc

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.doc_bin import write_doc_bin
from spacy_he2eel.formats.lines import format_suffix
from spacy_he2eel.formats.link_inputs import Record
from spacy_he2eel.formats.pages import templates_of
from spacy_he2eel.kb.urls import entity_url

_COLUMNS = ("document", "start", "end", "text", "label", "kb_id", "name", "score", "url")
_DECISION_COLUMNS = ("step", "round", "reason", "nil_score", "candidates")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_TEMPLATES = templates_of("spacy_he2eel.formats")


class Linked(NamedTuple):
    """`decisions` is None unless they were asked for."""

    record: Record
    doc: Doc
    decisions: list[dict[str, Any]] | None = None


class Target(NamedTuple):
    """No path means standard output."""

    path: Path | None
    url_template: str | None
    with_decisions: bool


Writer = Callable[[Iterable[Linked], Target], None]


def choose_writer(path: Path | None) -> Writer:
    writers = {".jsonl": _jsonl, ".csv": _csv, ".spacy": _doc_bin, ".html": _page, ".htm": _page}
    suffix = ".jsonl" if path is None else format_suffix(path)
    if path is not None and (path.is_dir() or suffix not in writers):
        raise He2eelError(f"--output must be a .jsonl, .csv, .spacy or .html file, unlike {path}.")
    return writers[suffix]


def linked_record(record: Record, doc: Doc) -> Record:
    spans = [
        {
            "start": ent.start_char,
            "end": ent.end_char,
            "kb_id": ent.kb_id_,
            "label": ent.label_,
            "name": ent._.kb_name,
            "score": _rounded(ent._.kb_score),
        }
        for ent in doc.ents
    ]
    # Decisions in the input were about the spans that are replaced.
    return {**{key: v for key, v in record.items() if key != "decisions"}, "spans": spans}


def _jsonl(results: Iterable[Linked], target: Target) -> None:
    with _open(target.path, "utf-8") as file:
        for record, doc, decisions in results:
            line = linked_record(record, doc)
            if decisions is not None:
                line["decisions"] = _rounded(decisions)
            print(json.dumps(line, ensure_ascii=False), file=file, flush=target.path is None)


def _csv(results: Iterable[Linked], target: Target) -> None:
    # Without a byte-order mark, Excel takes the file for a legacy encoding.
    with _open(target.path, "utf-8-sig") as file:
        columns = _COLUMNS + _DECISION_COLUMNS * target.with_decisions
        table = csv.writer(file)
        table.writerow(columns)
        for number, result in enumerate(results, 1):
            for mention in _mentions(result, target):
                options = (f"{c['id']} {c['score']}" for c in mention.get("candidates", ()))
                row = mention | {"document": _name(result, number), "candidates": "|".join(options)}
                table.writerow(_as_text(row.get(column)) for column in columns)


def _doc_bin(results: Iterable[Linked], target: Target) -> None:
    """A Doc holds its decisions itself."""

    def docs() -> Iterator[Doc]:
        for number, result in enumerate(results, 1):
            result.doc.user_data["id"] = _name(result, number)
            yield result.doc

    assert target.path is not None
    write_doc_bin(docs(), target.path)


def _page(results: Iterable[Linked], target: Target) -> None:
    documents = (
        {"name": _name(r, number), "text": r.doc.text, "mentions": _mentions(r, target)}
        for number, r in enumerate(results, 1)
    )
    with _open(target.path, "utf-8") as file:
        file.writelines(_TEMPLATES.get_template("linked.html").generate(documents=documents))


def _mentions(result: Linked, target: Target) -> list[dict[str, Any]]:
    text, decisions = result.doc.text, {d["start"]: d for d in _rounded(result.decisions or [])}
    return [
        {
            **decisions.get(span["start"], {}),
            **span,
            "text": text[span["start"] : span["end"]],
            "url": entity_url(target.url_template, span["kb_id"]),
        }
        for span in linked_record({}, result.doc)["spans"]
    ]


def _name(result: Linked, number: int) -> str:
    return str(result.record.get("id", number))


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_rounded, value))
    return round(value, 4) if isinstance(value, float) else value


@contextmanager
def _open(path: Path | None, encoding: str) -> Iterator[TextIO]:
    if path is None:
        sys.stdout.reconfigure(encoding=encoding)  # type: ignore[union-attr]
        yield sys.stdout
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    # A job that fails leaves an earlier output whole, and what it had linked beside it.
    unfinished = path.with_name(f"unfinished.{path.name}")
    with smart_open.open(unfinished.absolute(), "w", encoding=encoding, newline="") as file:
        yield file
    unfinished.replace(path)
