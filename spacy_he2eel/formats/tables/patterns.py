"""The string patterns of spaCy's `entity_ruler`, as entities."""

from pathlib import Path
from typing import Any

from spacy_he2eel.formats.jsonl import Numbered
from spacy_he2eel.formats.lines import place
from spacy_he2eel.formats.tables.notices import Tally


def is_pattern(record: dict[str, Any]) -> bool:
    return {"label", "pattern"} <= set(record)


def pattern_records(records: Numbered, path: Path) -> Numbered:
    """A pattern with no id is its own id."""
    passed_over = Tally(path, "Token patterns that were passed over", "Only strings are names.")
    for number, record in records:
        if isinstance(pattern := record.get("pattern"), list):
            passed_over.add(place(path, number).removeprefix(f"{path}, "))
        else:
            id = pattern if record.get("id") in (None, "") else record["id"]
            yield number, record | {"id": id, "name": pattern, "types": [record.get("label")]}
    passed_over.report()
