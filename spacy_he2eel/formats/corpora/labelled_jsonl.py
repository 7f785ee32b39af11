"""Labelled text as JSON Lines: our own records, Prodigy's tasks, or both."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.findings import Findings
from spacy_he2eel.formats.corpora.own_tables import table_path
from spacy_he2eel.formats.corpora.prodigy import Tasks, is_task
from spacy_he2eel.formats.corpora.records import LabelledText, mention_from_json, string_from_json
from spacy_he2eel.formats.jsonl import describe_field, read_numbered_texts
from spacy_he2eel.formats.lines import place

_BOOLEAN = TypeAdapter(bool)
_UNREVIEWED = 'Not used: beside verdicts, a text whose spans all have a "score" and no "accept"'


def read_labelled_jsonl(path: Path, findings: Findings) -> Iterator[LabelledText]:
    """Yield a labelled text for each record. Verdicts and Prodigy's tasks are merged, and last.

    What is changed or left out is noted in `findings`. A malformed record raises He2eelError.
    """
    tasks, judged = Tasks(findings), dict[tuple[str, str | None], LabelledText]()
    # From the first text that is as `link` wrote it, each with whether it is. Verdicts may follow.
    waiting = list[tuple[LabelledText, bool]]()
    for number, record in read_numbered_texts(path):
        where, text, spans = place(path, number), record["text"], record.get("spans")
        id = str(record.get("id", number))
        if is_task(record):
            tasks.add(record, id, where)
            continue
        if not isinstance(spans, list):
            raise He2eelError(
                f'{where}: "spans" must be a list, [] for a text with no mentions, '
                f"but it is {describe_field(record, 'spans')}"
            )
        mentions = [mention_from_json(span, text, where, findings) for span in spans]
        table = table_path(record.get("kb"), path, where)
        kind = string_from_json(record.get("kind"), "kind", where) if table else ""
        language = string_from_json(record.get("lang"), "lang", where) if table else ""
        labelled = LabelledText(
            id, text, mentions, where, table=table, kind=kind, language=language
        )
        verdicts = [_verdict(span, where) for span in spans]
        is_draft = bool(spans) and all("score" in span for span in spans)
        if any(verdict is not None for verdict in verdicts):
            known = judged.setdefault((text, table), labelled._replace(mentions=[]))
            judged[text, table] = _with_verdicts(known, labelled, verdicts, findings)
        elif is_draft or waiting:
            waiting.append((labelled, is_draft))
        else:
            yield labelled
    for labelled, is_draft in waiting:
        if is_draft and judged:
            findings.note(_UNREVIEWED, labelled.place, labelled.text)
        else:
            yield labelled
    yield from judged.values()
    yield from tasks.texts()


def _verdict(span: dict[str, Any], where: str) -> bool | None:
    """A spreadsheet or a data frame may have written it as "TRUE" or 1.0."""
    if (said := span.get("accept")) in (None, ""):
        return None
    try:
        verdict = _BOOLEAN.validate_python(said)
    except ValidationError as error:
        problem = f'"accept" must be true or false, not {describe_field(span, "accept")}'
        raise He2eelError(f"{where}: {problem}") from error
    if not string_from_json(span.get("kb_id"), "kb_id", where):
        raise He2eelError(f'{where}: "accept" is a verdict on a link, so its span needs a "kb_id"')
    return verdict


def _with_verdicts(
    known: LabelledText, record: LabelledText, verdicts: list[bool | None], findings: Findings
) -> LabelledText:
    """`known`, with the verdicts on `record`'s spans. Nobody has looked at a span without one."""
    pairs = list(zip(record.mentions, verdicts, strict=True))
    accepted, rejected, unjudged = ([m for m, v in pairs if v is x] for x in (True, False, None))
    for start, end, *_ in unjudged:
        finding = 'Not used: a span with no "accept", in a text with verdicts'
        findings.note(finding, record.place, record.text[start:end])
    accepted = list(dict.fromkeys([*known.mentions, *accepted]))
    rejected += known.rejected or ()
    return known._replace(mentions=accepted, rejected=rejected, is_partial=True)
