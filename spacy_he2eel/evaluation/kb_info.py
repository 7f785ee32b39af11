"""What a KB holds, and what a string would retrieve from it, with no model."""

from collections.abc import Iterable
from string import ascii_lowercase
from typing import Any

from spacy_he2eel.candidates.rows import MAX_ROWS_PER_KEY
from spacy_he2eel.candidates.spelling import misspelt_rows
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.kb.keys import alias_key, can_name
from spacy_he2eel.kb.reader import AliasRow
from spacy_he2eel.kb.store import Store

_MAX_SHOWN = 30
_Matches = Iterable[tuple[AliasRow, Entity]]


def overview(store: Store) -> dict[str, Any]:
    """The KB's totals, whether it has priors, and its URL template. The KB is verified first."""
    store.verify()
    return {
        "entities": len(store),
        **store.totals(),
        "has_priors": store.has_priors,
        "url_template": store.url_template,
    }


def retrieval(store: Store, text: str) -> dict[str, Any]:
    """The entities that `text` finds: "by_alias", "misspelt" and "partly_matching".

    As in linking, a misspelling counts only where no alias matches.
    """
    key = alias_key(text)

    def under(keys: Iterable[str]) -> _Matches:
        pairs = (pair for k in keys for pair in store.match_with_entities(k, MAX_ROWS_PER_KEY))
        place = text, 0, len(text)
        return ((row, e) for row, e in pairs if not store.rule_against(e.id, *place, row.alias))

    found = {"by_alias": _entities(text, under([key])), "misspelt": [], "partly_matching": []}
    if key and not found["by_alias"]:
        _, rows = misspelt_rows(store.table, [text], "".join(dict.fromkeys(ascii_lowercase + key)))
        near = store.table.spellings(rows).tolist()
        pairs = under(dict.fromkeys(map(alias_key, near)))
        found["misspelt"] = _entities(text, (pair for pair in pairs if pair[0].alias in near))
        found["partly_matching"] = _entities(text, under(store.keys_containing(key, _MAX_SHOWN)))
    return {"text": text, **found}


def _entities(text: str, matches: _Matches) -> list[dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for row, entity in (pair for pair in matches if can_name(text, pair[0].alias)):
        fields = {"id": entity.id, "name": entity.name, "types": list(entity.types)}
        blank = {"description": entity.description, "aliases": [], "weight": 0}
        entry = found.setdefault(entity.id, fields | blank)
        entry["aliases"].append(row.alias)
        entry["weight"] += row.weight
    return sorted(found.values(), key=lambda entry: -entry["weight"])[:_MAX_SHOWN]
