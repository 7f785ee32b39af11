"""The patterns of spaCy's `entity_ruler`, as entities."""

from pathlib import Path
from typing import Any

from spacy_he2eel.formats.jsonl import Numbered
from spacy_he2eel.formats.lines import place
from spacy_he2eel.formats.tables.notices import Tally

_SPELLINGS = ("ORTH", "TEXT", "LOWER")


def is_pattern(record: dict[str, Any]) -> bool:
    """Whether a JSON record has the "label" and "pattern" of an `entity_ruler`'s."""
    return {"label", "pattern"} <= set(record)


def pattern_records(records: Numbered, path: Path) -> Numbered:
    """Yield an entity's record, after its number, for each pattern that spells out a name.

    A pattern with no id is its own id.
    """
    advice = "Only those that spell out their words are names."
    passed_over, of_tokens = Tally(path, "Token patterns that were passed over", advice), []
    for number, record in records:
        if not isinstance(pattern := record.get("pattern"), list):
            yield number, _entity(record, pattern)
        elif pattern and all(words := list(map(_word, pattern))):
            of_tokens.append((number, _entity(record, " ".join(words))))
        else:
            passed_over.add(place(path, number).removeprefix(f"{path}, "))
    yield from of_tokens  # Last, since a string makes the better name.
    passed_over.report()


def _entity(record: dict[str, Any], name: Any) -> dict[str, Any]:
    id = name if record.get("id") in (None, "") else record["id"]
    return record | {"id": id, "name": name, "types": [record.get("label")]}


def _word(token: Any) -> str:
    """Empty unless the token is one word, with no condition on it."""
    if not (isinstance(token, dict) and len(token) == 1):
        return ""
    [(attribute, word)] = token.items()
    return word if str(attribute).upper() in _SPELLINGS and isinstance(word, str) else ""
