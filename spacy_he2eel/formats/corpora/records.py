"""Labelled text, whichever format it came from."""

import re
import reprlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.findings import Findings
from spacy_he2eel.limits import MAX_LINE_CHARS

DEFAULT_LABEL = "ENTITY"
DISCONTINUOUS = "Not used: a discontinuous span"
# A data frame writes 7 as 7.0, and a spreadsheet as "7".
_WHOLE = re.compile(r"(-?[0-9]{1,18})(\.0)?")


class Mention(NamedTuple):
    """`kb_id` is "NIL" for a mention with no entity, and "" when its link is unknown."""

    start_char: int
    end_char: int
    kb_id: str = ""
    label: str = ""


class LabelledText(NamedTuple):
    """`place` names the file and line. With `is_partial`, unmarked text may hold mentions.

    `table` is the absolute path of the text's own table, and `kind` names a group of like tables.
    `language` is spaCy's code for its own, if it gives one. A text with verdicts has the accepted
    links as `mentions`, and a list as `rejected`.
    """

    id: str
    text: str
    mentions: list[Mention]
    place: str
    is_partial: bool = False
    table: str | None = None
    kind: str = ""
    language: str = ""
    rejected: list[Mention] | None = None


def mention_from_json(span: Any, text: str, place: str, findings: Findings) -> Mention:
    """The mention in a JSON object with "start" and "end", checked against `text`.

    Raises:
        He2eelError: It is malformed. The message starts with `place`.
    """
    if not isinstance(span, dict):
        raise He2eelError(f"{place}: a span must be an object, not {reprlib.repr(span)}")
    start, end = whole_numbers(span, ("start", "end"), "span", place)
    kb_id, label = (string_from_json(span.get(key), key, place) for key in ("kb_id", "label"))
    mention = Mention(start, end, kb_id, label)
    check_mention(mention, text, span.get("text"), place, findings)
    return mention


def whole_numbers(
    item: dict[str, Any], fields: tuple[str, ...], kind: str, place: str
) -> list[int]:
    """The values of `fields` in `item`, as integers.

    Raises:
        He2eelError: One is missing or is not whole. The message names `place`, and calls the item a
            `kind`.
    """
    numbers = [int(found[1]) for key in fields if (found := _WHOLE.fullmatch(str(item.get(key))))]
    if len(numbers) < len(fields):
        wanted = " and ".join(f'"{field}"' for field in fields)
        raise He2eelError(f"{place}: a {kind} needs a whole {wanted}: {reprlib.repr(item)}")
    return numbers


def objects_from_json(item: dict[str, Any], field: str, place: str) -> list[dict[str, Any]]:
    """The list of objects under `field`, or an empty one. Another value raises He2eelError."""
    objects = item.get(field) or []
    if not (isinstance(objects, list) and all(isinstance(each, dict) for each in objects)):
        raise He2eelError(f'{place}: "{field}" must list objects, not {reprlib.repr(objects)}')
    return objects


def object_from_json(item: dict[str, Any], field: str, place: str) -> dict[str, Any]:
    """The object under `field`, or an empty one. Another value raises He2eelError."""
    if not isinstance(value := item.get(field) or {}, dict):
        raise He2eelError(f'{place}: "{field}" must be an object, not {reprlib.repr(value)}')
    return value


def string_from_json(value: Any, field: str, place: str) -> str:
    """A string or an integer as a stripped string, and "" for None.

    Raises:
        He2eelError: It has another type. The message names `place` and `field`.
    """
    if value is not None and type(value) not in (str, int):
        raise He2eelError(f'{place}: "{field}" must be a string, not {reprlib.repr(value)}')
    return "" if value is None else str(value).strip()


def check_mention(mention: Mention, text: str, quoted: Any, place: str, findings: Findings) -> None:
    """Raise He2eelError if the mention is empty or outside `text`.

    `quoted` is its text as the file gives it, if it does. A mismatch is noted in `findings`.
    """
    start, end = mention.start_char, mention.end_char
    if not 0 <= start < end <= len(text):
        raise He2eelError(
            f"{place}: the span {start}-{end} is empty or outside the text, "
            f"which has {len(text)} characters"
        )
    if isinstance(quoted, str) and text[start:end] != quoted:
        findings.note("Kept by its offsets: a span that quotes other text", place, quoted)


def check_growth(n_chars: int, place: str) -> None:
    """Raise He2eelError if a text that is gathered from many lines has grown past the limit."""
    if n_chars > MAX_LINE_CHARS:
        raise He2eelError(f"{place}: the text passes the limit of {MAX_LINE_CHARS:,} characters")


def tidied(record: LabelledText, findings: Findings) -> LabelledText:
    """The record with its mentions in order and trimmed. Of two that overlap, the longer stays."""
    kept = []
    taken = bytearray(len(record.text))
    trimmed = _trimmed(record, record.mentions, findings)
    for mention in sorted(trimmed, key=lambda m: (m.start_char - m.end_char, m.start_char)):
        start, end = mention.start_char, mention.end_char
        if taken.find(1, start, end) >= 0:
            finding = "Not used: a span that overlaps one at least as long"
            findings.note(finding, record.place, record.text[start:end])
        else:
            taken[start:end] = b"\1" * (end - start)
            kept.append(mention)
    if record.rejected is None:
        return record._replace(mentions=sorted(kept))
    return _settled(record._replace(mentions=sorted(kept)), record.rejected, findings)


def _settled(record: LabelledText, rejected: list[Mention], findings: Findings) -> LabelledText:
    """Two verdicts on one link that disagree say nothing."""
    wrong = {link[:3]: link for link in _trimmed(record, rejected, findings)}
    disputed = {link[:3] for link in record.mentions} & wrong.keys()
    for start, end, _ in sorted(disputed):
        finding = "Not used: a link that was both accepted and rejected"
        findings.note(finding, record.place, record.text[start:end])
    return record._replace(
        mentions=[link for link in record.mentions if link[:3] not in disputed],
        rejected=sorted(link for key, link in wrong.items() if key not in disputed),
    )


def _trimmed(record: LabelledText, spans: list[Mention], findings: Findings) -> Iterator[Mention]:
    for mention in spans:
        words = record.text[mention.start_char : mention.end_char]
        if words.isspace():
            findings.note("Not used: a span of white space alone", record.place, words)
        elif (core := words.strip()) != words:
            finding = "Snapped to tokens: a span with white space at an end"
            findings.note(finding, record.place, words)
            start = mention.start_char + words.index(core)
            yield mention._replace(start_char=start, end_char=start + len(core))
        else:
            yield mention
