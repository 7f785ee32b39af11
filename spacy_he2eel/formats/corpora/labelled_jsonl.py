"""Labelled text as JSON Lines: our own records, Prodigy's tasks, or both."""

from collections.abc import Iterator
from pathlib import Path

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.findings import Findings
from spacy_he2eel.formats.corpora.own_tables import table_path
from spacy_he2eel.formats.corpora.prodigy import Tasks, is_task
from spacy_he2eel.formats.corpora.records import LabelledText, mention_from_json, string_from_json
from spacy_he2eel.formats.jsonl import describe_field, read_numbered_texts
from spacy_he2eel.formats.lines import place


def read_labelled_jsonl(path: Path, findings: Findings) -> Iterator[LabelledText]:
    """Yield a labelled text for each record, and then those of Prodigy's tasks, merged by text.

    What is changed or left out is noted in `findings`. A malformed record raises He2eelError.
    """
    tasks = Tasks(findings)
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
        yield LabelledText(id, text, mentions, where, table=table, kind=kind, language=language)
    yield from tasks.texts()
