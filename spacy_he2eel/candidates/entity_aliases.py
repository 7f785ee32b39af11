"""All the aliases of some entities, to compare a span with."""

from itertools import pairwise

import numpy as np

from spacy_he2eel.candidates.lookalikes import Aliases
from spacy_he2eel.candidates.scope import Scope
from spacy_he2eel.kb.arrays import Array, Coded, encode, grouped, paired, ranks

_MAX_ALIASES, _ENTITIES_KEPT = 200, 100_000


def known_rows(
    scope: Scope, numbers: Array, limit: int, documents: Array | None = None
) -> tuple[Array, Array]:
    """The rows of some entities, but for those that only a table of priors gave.

    Args:
        scope: The table.
        numbers: `[entities]`
        limit: The most that one entity gives.
        documents: `[entities]`, if what each of these withholds is to be left out.

    Returns:
        `[found]` each: the place in `numbers`, rising, and the row. The commonest come first.
    """
    owners, rows = scope.own_table.rows_of(numbers)
    aliases = scope.own_table.aliases(rows)
    if documents is not None and scope.withholding:
        scope.withholding.hide_of_aliases(documents[owners], aliases)
    order = np.lexsort((-(aliases["table_count"] + aliases["corpus_count"]), owners))
    order = order[(aliases["listed"] | (aliases["corpus_count"] > 0))[order]]
    order = order[ranks(owners[order]) < limit]
    return owners[order], rows[order]


def aliases_of(scope: Scope, documents: Array, numbers: Array) -> Coded:
    """`[pairs]`: the `Aliases` that each of the `[pairs]` entities has, as its document sees it."""
    assert scope.store is not None
    distinct, codes = encode(numbers)
    known = scope.store.cache(("aliases", scope.table), _ENTITIES_KEPT)
    if new := [number for number in distinct.tolist() if number not in known]:
        known.update(zip(new, _read(scope, np.array(new)), strict=True))
    values = [known[number] for number in distinct.tolist()]
    if scope.withholding:
        own = np.flatnonzero(scope.withholding.changes(documents, numbers))
        firsts, groups = grouped(paired(documents[own], numbers[own]))
        codes[own] = len(values) + groups
        values += _read(scope, numbers[own[firsts]], documents[own[firsts]])
    return Coded(values, codes)


def _read(scope: Scope, numbers: Array, documents: Array | None = None) -> list[Aliases]:
    """Of the `[entities]` numbers, less what their `[entities]` documents withhold."""
    owners, rows = known_rows(scope, numbers, _MAX_ALIASES, documents)
    spellings, fences = (
        scope.table.spellings(rows).tolist(),
        owners.searchsorted(np.arange(len(numbers) + 1)),
    )
    listed = rows.tolist()
    return [Aliases.of(spellings[a:b], listed[a:b]) for a, b in pairwise(fences.tolist())]
