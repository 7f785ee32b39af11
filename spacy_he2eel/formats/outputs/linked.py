"""What `he2eel link` writes: JSONL, CSV, Parquet, NIF, a DocBin, a page or tasks to label."""

import base64
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from spacy.tokens import Doc
from spacy.vocab import Vocab

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.doc_bin import write_doc_bin
from spacy_he2eel.formats.lines import JSONL_SUFFIXES, format_suffix
from spacy_he2eel.formats.outputs import sheets
from spacy_he2eel.formats.outputs.extensions import name_and_score
from spacy_he2eel.formats.outputs.label_studio import write_tasks
from spacy_he2eel.formats.outputs.pages import SURE, templates_of
from spacy_he2eel.formats.text_columns import beside
from spacy_he2eel.formats.texts import Record, own_id
from spacy_he2eel.kb.urls import entity_url

_COLUMNS = {
    "document": "string",
    **dict.fromkeys(("start", "end"), "int64"),
    **dict.fromkeys(("text", "label", "kb_id", "name"), "string"),
    "score": "double",
    "url": "string",
}
_DECISION_COLUMNS = {
    **dict.fromkeys(("step", "round"), "int64"),
    **{"reason": "string", "nil_score": "double", "candidates": "string"},
    **{"alias": "string", "message": "string"},
}
_CODE = re.compile("`([a-z_]+)`")  # The name of a field or a setting, in a message.
_TEMPLATES = templates_of("spacy_he2eel.formats.outputs")


class Linked(NamedTuple):
    """As JSON can hold it: the line of JSONL output and, for a DocBin alone, the Doc in Base64."""

    record: Record
    doc: str | None


class Target(NamedTuple):
    """No path means standard output."""

    path: Path | None
    url_template: str | None
    with_decisions: bool
    spans_key: str | None = None
    tables: Sequence[Path] = ()  # The inputs, if their other columns are to be passed through.


Writer = Callable[[Iterable[Linked], Target], None]


def choose_writer(path: Path | None) -> Writer:
    """The writer for the suffix of `path`. None is standard output, which gets JSONL.

    Raises:
        He2eelError: The path is a folder, or its format cannot be written.
    """
    writers = {".csv": _sheet, ".parquet": _sheet, ".json": label_studio_tasks}
    writers |= {".html": page, ".htm": page, ".ttl": _nif, ".nif": _nif}
    writers |= {".spacy": _doc_bin} | dict.fromkeys(JSONL_SUFFIXES, _jsonl)
    suffix = ".jsonl" if path is None else format_suffix(path)
    if path is not None and (path.is_dir() or suffix not in writers):
        raise He2eelError(
            "--output must be a .jsonl, .csv, .parquet, .ttl, .spacy, .html or .json file, "
            f"unlike {path}."
        )
    if path is not None and suffix == ".spacy" != path.suffix:
        raise He2eelError(f"{path} must end in .spacy, or spaCy will not read it")
    if path is not None:
        sheets.check_sheet(path)
    return writers[suffix]


def linked(record: Record, doc: Doc, decisions: list[Record], target: Target) -> Linked:
    """What a writer needs of one linked text, as plain data.

    That is its output record, with `decisions` if `target` wants them, and for a .spacy file the
    Doc's bytes in base64.
    """
    line = linked_record(record, doc, target.spans_key)
    if target.with_decisions:
        line["decisions"] = rounded(decisions)
    wants_doc = target.path is not None and target.path.suffix == ".spacy"
    return Linked(
        line, base64.b64encode(doc.to_bytes(exclude=["tensor"])).decode() if wants_doc else None
    )


def passed_through(record: Record) -> Record:
    """The fields of an input record that the output keeps: all but its spans and decisions."""
    return {key: value for key, value in record.items() if key not in ("spans", "decisions")}


def linked_record(record: Record, doc: Doc, spans_key: str | None) -> Record:
    """The input `record` with "spans": the Doc's entities, or its group `spans_key`, in order."""
    found = doc.ents if spans_key is None else doc.spans[spans_key]
    spans = [
        {
            "start": ent.start_char,
            "end": ent.end_char,
            "kb_id": ent.kb_id_,
            "label": ent.label_,
            **(own := name_and_score(ent)),
            "score": _rounded(own["score"]),
        }
        for ent in sorted(found, key=lambda span: (span.start, -span.end))
    ]
    return {**passed_through(record), "spans": spans}


def label_studio_tasks(results: Iterable[Linked], target: Target) -> None:
    """Write the results to `target.path`, as tasks for Label Studio to import."""
    assert target.path is not None
    write_tasks((result.record for result in results), target.path, target.url_template)


def _jsonl(results: Iterable[Linked], target: Target) -> None:
    sheets.write_jsonl((result.record for result in results), target.path)


def _sheet(results: Iterable[Linked], target: Target) -> None:
    """With tables as input, the results are gone through twice."""
    columns, own = (
        _COLUMNS | (_DECISION_COLUMNS if target.with_decisions else {}),
        ("text", "spans", "decisions"),
    )
    keys = (key for result in results for key in result.record) if target.tables else ()
    names = beside(columns, (key for key in keys if key not in own))
    if any(name != "id" and name.casefold() == "id" for name in names):
        names.pop("id", None)  # Ours, which a reader that ignores case could not tell from theirs.

    def rows() -> Iterator[Record]:
        for number, result in enumerate(results, 1):
            cells = {new: result.record.get(name) for name, new in names.items()}
            for mention in _mentions(result, target):
                ours = {**mention, "candidates": sheets.listed(mention.get("candidates", ()))}
                yield ours | {"document": _name(result, number)} | cells

    assert target.path is not None
    sheets.write_sheet(
        rows(), {**columns, **dict.fromkeys(names.values())}, target.path, target.tables
    )


def _doc_bin(results: Iterable[Linked], target: Target) -> None:
    """A Doc holds its decisions itself."""

    def docs() -> Iterator[Doc]:
        vocab = Vocab()
        for number, result in enumerate(results, 1):
            doc = Doc(vocab).from_bytes(base64.b64decode(result.doc or ""))
            doc.user_data["id"] = _name(result, number)
            yield doc

    assert target.path is not None
    write_doc_bin(docs(), target.path)


def _nif(results: Iterable[Linked], target: Target) -> None:
    from spacy_he2eel.formats.corpora.nif import nif_lines  # rdflib is slow to import.

    documents = ((_name(r, number), r.record) for number, r in enumerate(results, 1))
    with sheets.open_text(target.path, "utf-8") as file:
        file.writelines(nif_lines(documents, target.url_template))


def page(results: Iterable[Linked], target: Target) -> None:
    """Write the results to `target.path` as one page. They are gone through twice."""
    counts = Counter[str]()
    for result in results:
        counts.update(["text", *map(_kind, result.record["spans"])])
    documents = (
        {
            "name": _name(result, number),
            "text": result.record["text"],
            "mentions": [{**own, "kind": _kind(own)} for own in _mentions(result, target)],
        }
        for number, result in enumerate(results, 1)
    )
    template = _TEMPLATES.get_template("linked.html")
    with sheets.open_text(target.path, "utf-8") as file:
        values = {"counts": counts, "sure": SURE, "with_code": _CODE.split}
        file.writelines(template.generate(documents=documents, **values))


def _kind(span: Record) -> str:
    if span["kb_id"] in (NIL, ""):
        return "nil"
    return "sure" if span["score"] is None or span["score"] >= SURE else "unsure"


def _mentions(result: Linked, target: Target) -> list[dict[str, Any]]:
    text = result.record["text"]
    decisions = {(d["start"], d["end"]): d for d in result.record.get("decisions", ())}
    return [
        {
            **decisions.get((span["start"], span["end"]), {}),
            **span,
            "text": text[span["start"] : span["end"]],
            "url": entity_url(target.url_template, span["kb_id"]),
        }
        for span in result.record["spans"]
    ]


def _name(result: Linked, number: int) -> str:
    return str(own_id(result.record, number))


def rounded(data: Any) -> Any:
    """A copy of what JSON can hold, with its scores as they are written."""
    return json.loads(json.dumps(data), parse_float=_rounded)


def _rounded(score: float | str | None) -> float | None:
    return None if score is None else round(float(score), 4)
