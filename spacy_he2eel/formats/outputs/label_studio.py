"""Tasks for Label Studio with our links filled in, and the labelling config that shows them.

Label Studio offers one list of choices to every mention of a task. So the config has many lists,
and each mention carries a hidden number that says which of them to show.
"""

import json
import re
import sys
import tempfile
import warnings
import zlib
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import smart_open

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.files import replace_text, replacing, writing
from spacy_he2eel.formats.corpora.label_studio import LINK, LIST, TYPED
from spacy_he2eel.formats.corpora.records import DEFAULT_LABEL
from spacy_he2eel.formats.outputs.pages import templates_of
from spacy_he2eel.formats.texts import Record
from spacy_he2eel.kb.urls import entity_url

# Fixed, so that later tasks fit the same project. Past it, mentions share lists: the time that
# Label Studio takes to open a task grows with the square of those that the task fills.
_N_LISTS = 20
_CHOICES, _NUMBERS = "he2eel_choices", "he2eel_lists"
_NOT_IN_XML = re.compile("[\x00-\x1f\ufffe\uffff]")
_SEAL = re.compile(r"  <!-- As he2eel wrote it: \w+ -->\n")
_TEMPLATES = templates_of("spacy_he2eel.formats.outputs")

_Names = dict[str, str | None]


def write_tasks(records: Iterable[Record], path: Path, url_template: str | None) -> None:
    """Write linked records as Label Studio's tasks, the least certain first.

    The records are as `link --explain` writes them. The labelling config goes to
    `config_path(path)`, where one that the user has written or changed stays.
    """
    labels: set[str] = set()
    order: list[tuple[float, int]] = []
    # The tasks wait on disk to be sorted.
    with writing(path), tempfile.TemporaryFile() as spool:
        for record in records:
            labels.update(map(_label, record["spans"]))
            order.append((_certainty(record), spool.tell()))
            spool.write(json.dumps(_task(record, url_template), ensure_ascii=False).encode())
            spool.write(b"\n")
        config = _config(labels)
        with replacing(path) as unfinished, smart_open.open(unfinished.absolute(), "wb") as file:
            file.write(b"[")
            for number, (_, position) in enumerate(sorted(order)):
                spool.seek(position)
                file.write((b",\n" if number else b"\n") + spool.readline().rstrip())
            file.write(b"\n]\n")
    _write_config(config, config_path(path), labels)


def config_path(path: Path) -> Path:
    """tasks.xml for tasks.json, or for tasks.json.gz."""
    return (path if path.suffix.lower() == ".json" else path.with_suffix("")).with_suffix(".xml")


def _write_config(config: str, path: Path, labels: set[str]) -> None:
    with writing(path):
        earlier = path.read_text(encoding="utf-8", errors="replace") if path.exists() else None
    if earlier is None or earlier == _sealed(_SEAL.sub("", earlier)):
        replace_text(path, _sealed(config))
    elif missing := sorted(label for label in labels if f'"{escape(label)}"' not in earlier):
        warnings.warn(
            f"{path} has been edited, so it was kept. Add a Label for {', '.join(missing)}, or "
            "delete it and link again.",
            stacklevel=2,
        )
    else:
        print(f"{path} has been edited, so it was kept.", file=sys.stderr)


def _sealed(config: str) -> str:
    """With a checksum, by which a later run knows that nobody has edited it."""
    first, _, rest = config.partition("\n")
    return f"{first}\n  <!-- As he2eel wrote it: {zlib.crc32(config.encode()):08x} -->\n{rest}"


def _config(labels: set[str]) -> str:
    if bad := next(filter(_NOT_IN_XML.search, labels), None):
        raise He2eelError(f"The type {bad!r} has a character that a labelling config cannot hold.")
    return _TEMPLATES.get_template("label_studio.xml").render(
        labels={label: _literal(label) for label in sorted(labels or {DEFAULT_LABEL})},
        numbers=range(1, _N_LISTS + 1),
        CHOICES=_CHOICES,
        NUMBERS=_NUMBERS,
        LINK=LINK,
        LIST=LIST,
        TYPED=TYPED,
    )


def _task(record: Record, url_template: str | None) -> Record:
    candidates = {(d["start"], d["end"]): d["candidates"] for d in record.get("decisions", ())}
    lists: dict[int, _Names] = {0: {}}
    numbers: dict[frozenset[str], int] = {}
    results: list[Record] = []
    for index, span in enumerate(record["spans"]):
        linked = {} if span["kb_id"] in (NIL, "") else {span["kb_id"]: span.get("name")}
        offered = {c["id"]: c["name"] for c in candidates.get((span["start"], span["end"]), ())}
        offered = linked | offered
        number = numbers.setdefault(frozenset(offered), len(numbers) % _N_LISTS + 1)
        lists.setdefault(number, {}).update(offered)
        lists[0].update(linked)  # What we missed is often another mention of these.
        results += _results(span, record["text"], f"m{index}", number)
    data = {key: value for key, value in record.items() if key not in ("spans", "decisions")}
    data[_CHOICES] = [list(_choices(names, url_template)) for names in lists.values()]
    # Without a hotkey that nobody presses, each of these hidden choices would be given a letter.
    data[_NUMBERS] = [
        {"value": str(number), "hotkey": f"ctrl+alt+shift+command+{ascii_lowercase[number]}"}
        for number in range(1, len(lists))
    ]
    prediction = {"model_version": "he2eel", "score": _certainty(record), "result": results}
    return {"data": data, "predictions": [prediction]}


def _results(span: Record, text: str, region: str, list_number: int) -> Iterator[Record]:
    """Label Studio counts code points as we do, and CRLF as two."""
    start, end = span["start"], span["end"]

    def result(control: str, kind: str, value: str) -> Record:
        values: dict[str, Any] = {"start": start, "end": end, "text": text[start:end]}
        values[kind] = [value]
        return {
            "id": region,
            "from_name": control,
            "to_name": "text",
            "type": kind,
            "value": values,
        }

    score = {} if span.get("score") is None else {"score": span["score"]}
    yield result("label", "labels", _label(span)) | score
    yield result(LIST, "choices", str(list_number))
    if span["kb_id"]:
        yield result(f"{LINK}_{list_number}", "choices", span["kb_id"])


def _choices(names: _Names, url_template: str | None) -> Iterator[Record]:
    """`value` is shown, and `alias` is exported."""
    for id, name in names.items():
        choice = {"value": _literal(f"{name} ({id})" if name else id), "alias": id}
        if url := entity_url(url_template, id):
            link = f'<a href="{escape(url)}" target="_blank" rel="noreferrer">{escape(id)}</a>'
            choice["html"] = f"{escape(name or id)} ({link})"
        yield choice
    yield {"value": f"{NIL}: not in the table", "alias": NIL}


def _certainty(record: Record) -> float:
    return min((s["score"] for s in record["spans"] if s.get("score") is not None), default=1.0)


def _label(span: Record) -> str:
    return span.get("label") or DEFAULT_LABEL


def _literal(text: str) -> str:
    """Label Studio would take the "$ha" of "Ke$ha" for a field. A word joiner has no width."""
    return text.replace("$", "$\u2060")
