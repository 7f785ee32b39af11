"""What a KB holds, and what a string would retrieve from it, with no model."""

from collections.abc import Iterable
from string import ascii_lowercase
from typing import Any

from spacy_he2eel.episode.entities import AliasRow, Entity
from spacy_he2eel.kb.aliases import Aliases
from spacy_he2eel.kb.keys import alias_key, can_name
from spacy_he2eel.kb.spelling import names_another
from spacy_he2eel.kb.store import Store

_MAX_SHOWN = 30
_Matches = Iterable[tuple[AliasRow, Entity]]


def overview(store: Store) -> dict[str, Any]:
    store.verify()
    return {
        "entities": len(store),
        **store.totals(),
        "has_priors": store.has_priors,
        "url_template": store.url_template,
    }


def retrieval(store: Store, text: str) -> dict[str, Any]:
    """As in linking, a misspelling counts only where no alias matches."""
    aliases, key = Aliases(store), alias_key(text)

    def under(keys: Iterable[str]) -> _Matches:
        return (pair for k in keys for pair in aliases.rows(k) if can_name(text, pair[0].alias))

    found = {"by_alias": _entities(under([key])), "misspelt": [], "partly_matching": []}
    if key and not found["by_alias"]:
        near = under(aliases.one_letter_off(key, "".join(dict.fromkeys(ascii_lowercase + key))))
        found["misspelt"] = _entities(p for p in near if not names_another(text, p[0].alias))
        found["partly_matching"] = _entities(under(store.keys_containing(key, _MAX_SHOWN)))
    return {"text": text, **found}


def _entities(matches: _Matches) -> list[dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for row, entity in matches:
        fields = {"id": entity.id, "name": entity.name, "types": list(entity.types)}
        blank = {"description": entity.description, "aliases": [], "weight": 0}
        entry = found.setdefault(entity.id, fields | blank)
        entry["aliases"].append(row.alias)
        entry["weight"] += row.weight
    return sorted(found.values(), key=lambda entry: -entry["weight"])[:_MAX_SHOWN]
