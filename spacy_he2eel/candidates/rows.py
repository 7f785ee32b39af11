"""From rows of the table's aliases to candidates."""

import numpy as np

from spacy_he2eel.candidates.found import NOTHING, AliasKind, Source
from spacy_he2eel.candidates.scope import Surfaces
from spacy_he2eel.kb.arrays import Array, greatest, grouped, paired, ranks
from spacy_he2eel.kb.keys import can_name

MAX_ROWS_PER_KEY = 500


def rows_under(surfaces: Surfaces, spans: Array, keys: Array) -> tuple[Array, Array]:
    """The commonest rows under some keys, of the types that their spans may have.

    Args:
        surfaces: The batch.
        spans: `[keys]`: the span that each is for.
        keys: `[keys]`, as hashes.

    Returns:
        `[found]` each: the span, and the row.
    """
    owners, rows = (table := surfaces.scope.own_table).rows_under(keys)
    kept = surfaces.allow(spans[owners], table.aliases(rows)["number"])
    kept[kept] = ranks(owners[kept]) < MAX_ROWS_PER_KEY
    return spans[owners[kept]], rows[kept]


def of_rows(surfaces: Surfaces, spans: Array, rows: Array, source: Source) -> Array:
    """Merges the rows that can stand for their span. `spans`, which rise, and `rows` are `[rows]`.

    Returns:
        `[candidates]` of `FOUND`: one for each span and entity, in the order of their first rows.
    """
    if not len(rows):
        return NOTHING
    scope, table = surfaces.scope, surfaces.scope.own_table
    aliases, kept = (
        table.aliases(rows),
        surfaces.strings.take(spans).map_with(table.spellings(rows), can_name),
    )
    if scope.withholding:
        kept &= scope.withholding.hide_of_aliases(surfaces.documents[spans], aliases)
    spans, rows, aliases = spans[kept], rows[kept], aliases.take(np.flatnonzero(kept))
    firsts, groups = grouped(paired(spans, aliases["number"]))
    found = surfaces.candidates(spans[firsts], aliases["number"][firsts], source)
    found["alias_kind"], found["alias_row"] = AliasKind.TABLE, rows[firsts]
    found["prior"] = greatest(groups, aliases["prior"], len(found))
    for name in ("table_count", "corpus_count"):
        found[name] = np.bincount(groups, aliases[name], len(found))
    is_exact = aliases["hash"] == surfaces.hashes[spans]
    exact = groups[is_exact]
    found["exact"][exact], found["alias_row"][exact] = True, rows[is_exact]
    found["exact_prior"][exact] = aliases["prior"][is_exact]
    found["weight"] = found["table_count"] + found["corpus_count"] + found["prior"]
    if scope.words is not None:  # Only a model with the word index has learned from such a count.
        found["weight"] += found["entity_count"]
    return found


def likeliest(surfaces: Surfaces, found: Array, count: int) -> Array:
    """At most `count` of each span's `[candidates]`, by weight.

    Those that bear the very name are kept first, but leave room for the commonest.
    """
    if np.bincount(found["span"]).max(initial=0) < 2:
        return found
    found = found.take(np.lexsort((-found["entity_count"], -found["weight"], found["span"])))
    spans, weights = found["span"], found["weight"]
    is_other = surfaces.scope.table.facts(found["number"])["name_hash"] != surfaces.hashes[spans]
    is_commonest = (ranks(spans) < count // 2) & ((weights != 0) | (found["entity_count"] != 0))
    may_go = is_other & ~is_commonest & (np.bincount(spans)[spans] > count)
    kept = np.lexsort((may_go, spans))[ranks(spans) < count]
    return found.take(kept[np.lexsort((is_other[kept], -weights[kept], spans[kept]))])
