"""A task of Label Studio's JSON export. The results about one mention share an id."""

import re
import reprlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.findings import Findings
from spacy_he2eel.formats.corpora.offsets import Quoted, crlf_as_one, in_code_points, utf16_units
from spacy_he2eel.formats.corpora.records import (
    LabelledText,
    Mention,
    object_from_json,
    objects_from_json,
    string_from_json,
    whole_numbers,
)

# The controls of our config: the chosen id, the typed one, and which list of choices is shown.
LINK, TYPED, LIST = "link", "kb_id", "list"

_CHOSEN = re.compile(rf"{LINK}(_\d+)?")
# Label Studio counts code points, but what was imported into it may not.
_UNITS = {"UTF-16 units": utf16_units, "CRLF as one": crlf_as_one}

_Json = dict[str, Any]


def read_task(task: _Json, number: int, place: str, findings: Findings) -> Iterator[LabelledText]:
    """Yield a task's labelled text, if anyone submitted an annotation.

    Predictions are not labels. Of several annotations, the ground truth or else the latest is kept.
    """
    data, annotations = (
        object_from_json(task, "data", place),
        objects_from_json(task, "annotations", place),
    )
    text = _text(data, place)
    if not (submitted := [each for each in annotations if not each.get("was_cancelled")]):
        reason = "was skipped" if annotations else "has no annotation"
        findings.note(f"Not used: a task that {reason}", place, text)
        return
    # Times are in UTC, so they sort as text. Of equals, the last in the file stands.
    submitted.sort(key=lambda a: (bool(a.get("ground_truth")), str(a.get("updated_at") or "")))
    mentions = _mentions(submitted[-1], text, place, findings)
    if any(_mentions(other, text, place, Findings()) != mentions for other in submitted[:-1]):
        kept = "its ground truth" if submitted[-1].get("ground_truth") else "its latest annotation"
        findings.note(f"Kept with {kept}: a task whose annotations disagree", place, text)
    if mentions is None:
        findings.note("Not used: a task that is not about spans", place, text)
    else:
        yield LabelledText(str(data.get("id", task.get("id", number))), text, mentions, place)


def _text(data: _Json, place: str) -> str:
    strings = [value for value in data.values() if isinstance(value, str)]
    if not isinstance(text := data.get("text", strings[0] if len(strings) == 1 else None), str):
        raise He2eelError(f'{place}: "data" needs a string as "text": {reprlib.repr(data)}')
    return text


def _mentions(annotation: _Json, text: str, place: str, findings: Findings) -> list[Mention] | None:
    """None where it answers only other questions, which does not show that there is no mention."""
    marked, answers = list[tuple[str, _Json]](), defaultdict[str, list[_Json]](list)
    results = objects_from_json(annotation, "result", place)
    for result in results:
        control = str(result.get("from_name", ""))
        if result.get("type") == "labels":
            marked.append((str(result.get("id")), object_from_json(result, "value", place)))
        elif control == TYPED or _CHOSEN.fullmatch(control):
            answers[str(result.get("id"))].append(result)
        elif control != LIST:
            name = control or str(result.get("type"))
            findings.note("Not used: an answer that is no mention or link", place, name)
    spans = [_span(value, answers.pop(id, []), text, place, findings) for id, value in marked]
    for id in answers:
        findings.note("Not used: a link that belongs to no mention", place, id)
    if results and not marked:
        return None
    return sorted(in_code_points(text, spans, _UNITS, findings))


def _span(value: _Json, answers: list[_Json], text: str, place: str, findings: Findings) -> Quoted:
    start, end = whole_numbers(value, ("start", "end"), "span", place)
    words = value["text"] if isinstance(value.get("text"), str) else None
    typed, chosen = set[str](), set[str]()
    for answer in answers:
        ids, field = (typed, "text") if answer["from_name"] == TYPED else (chosen, "choices")
        ids.update(_strings(object_from_json(answer, "value", place), field, place))
    # A choice cannot be unmade, so an id is typed beside the one that we filled in.
    if len(ids := typed or chosen) != 1:
        finding = f"Kept with no link: a span with {'several ids' if ids else 'no id'}"
        findings.note(finding, place, words or text[start:end])
    label, *others = _strings(value, "labels", place) or [""]
    if others:
        findings.note("Kept with its first type: a span with several", place, words or label)
    return Quoted(Mention(start, end, ids.pop() if len(ids) == 1 else "", label), words, place)


def _strings(value: _Json, field: str, place: str) -> list[str]:
    items = value[field] if isinstance(value.get(field), list) else [value.get(field)]
    return [string for item in items if (string := string_from_json(item, field, place))]
