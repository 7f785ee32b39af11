"""Lists of different lengths, groups and look-ups, as flat arrays."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from spacy_he2eel.episode.vectors import Vectors

Array = NDArray[Any]

NO_ROWS: Array = np.zeros(0, np.int64)
_ZERO = np.zeros(1, np.int64)
_LAST_KEY = np.array([2**64 - 1], np.uint64)


def spread(starts: Array, sizes: Array) -> tuple[Array, Array]:
    """Lays ranges end to end. `starts` and `sizes` are `[ranges]`.

    Returns:
        `[members]` each: the range that each member is in, and the member.
    """
    owners = np.arange(len(sizes)).repeat(sizes)
    return owners, np.arange(len(owners)) + (starts - sizes.cumsum() + sizes)[owners]


def places_of(ordered: Array, wanted: Array) -> tuple[Array, Array]:
    """Finds each of the `[wanted]` wherever it stands in the sorted `[ordered]`.

    Returns:
        `[found]` each: the place in `wanted`, rising, and the place in `ordered`.
    """
    starts = ordered.searchsorted(wanted)
    return spread(starts, ordered.searchsorted(wanted, "right") - starts)


def look_up(keys: Array, values: Array, wanted: Array) -> NDArray[np.int64]:
    """The value of each of the `wanted`, in its shape, or 0 where the sorted `[keys]` lack it."""
    if not len(keys):
        return np.zeros(wanted.shape, np.int64)
    places = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
    return np.where(keys[places] == wanted, values[places], 0).astype(np.int64)


def ranks(runs: Array) -> Array:
    """`[items]`: each one's place in its run of equal values, from 0."""
    places = np.arange(len(runs))
    return places - np.maximum.accumulate(places * _starts_a_run(runs))


def encode(keys: Array) -> tuple[Array, Array]:
    """The distinct `[keys]`, sorted, and `[keys]`: each one's place among them.

    This is `np.unique`, which takes three times as long on the few keys of a short text.
    """
    order, codes = keys.argsort(), np.empty(len(keys), np.int64)
    is_first = _starts_a_run(ordered := keys[order])
    codes[order] = is_first.cumsum() - 1
    return ordered[is_first], codes


def grouped(keys: Array) -> tuple[Array, Array]:
    """Groups equal `[keys]`, in the order in which they first appear.

    Returns:
        `[groups]`: the place of each one's first key. `[keys]`: each one's group.
    """
    order, groups = keys.argsort(kind="stable"), np.empty(len(keys), np.int64)
    firsts = order[is_first := _starts_a_run(keys[order])]
    by_place = firsts.argsort()
    groups[order] = by_place.argsort()[is_first.cumsum() - 1]
    return firsts[by_place], groups


def _starts_a_run(values: Array) -> Array:
    """`[values]`: whether each differs from the one before."""
    is_first = np.empty(len(values), bool)
    is_first[:1], is_first[1:] = True, values[1:] != values[:-1]
    return is_first


def greatest(owners: Array, values: Array, count: int) -> Array:
    """`[count]`: the greatest of each owner's values, or 0 if that is more. Both are `[values]`."""
    found = np.zeros(count)
    np.maximum.at(found, owners, values.astype(float))
    return found


def paired(high: Array, low: Array) -> Array:
    """One sortable key for each pair of numbers of 32 bits, in the shape of the two."""
    return high.astype(np.uint64) << np.uint64(32) | low.astype(np.uint64)


def decoded(data: Array, starts: Array, places: Array) -> list[str]:
    """The strings at some `[places]`, of `[bytes]` with `[strings + 1]` starts."""
    ends, view = zip(starts[places].tolist(), starts[places + 1].tolist(), strict=True), data.data
    return [view[start:stop].tobytes().decode() for start, stop in ends]


def as_rows(tuples: Sequence[Sequence[Any]], dtype: DTypeLike) -> Array:
    """`[tuples, fields]`, of at least one. `np.array` takes ten times as long over named tuples."""
    return np.fromiter(itertools.chain.from_iterable(tuples), dtype).reshape(len(tuples), -1)


def _column(results: list[Any], dtype: DTypeLike) -> Array:
    return (
        as_rows(results, dtype)
        if results and isinstance(results[0], tuple)
        else np.array(results, dtype)
    )


class Bags(NamedTuple):
    """Lists of numbers, end to end. The `values` that a method takes are `[items]`."""

    items: Array  # [items]
    owners: Array  # [items]: each one's bag
    starts: Array  # [bags]
    sizes: Array  # [bags]

    @classmethod
    def of(cls, items: Any, sizes: Any) -> Self:
        """From the `[items]` end to end, and the `[bags]` sizes."""
        items, sizes = np.asarray(items, np.int64), np.asarray(sizes, np.int64)
        return cls(items, np.arange(len(sizes)).repeat(sizes), sizes.cumsum() - sizes, sizes)

    @classmethod
    def of_lists(cls, lists: Sequence[Any]) -> Self:
        """One bag for each collection of numbers."""
        return cls.of([item for own in lists for item in own], list(map(len, lists)))

    def take(self, rows: Array) -> "Bags":
        """The `[rows]` bags, which may repeat."""
        owners, places = spread(self.starts[rows], sizes := self.sizes[rows])
        return Bags(self.items[places], owners, sizes.cumsum() - sizes, sizes)

    def where(self, kept: Array) -> "Bags":
        """Every bag, with only the items that the `[items]` mask keeps."""
        return Bags.of(self.items[kept], np.bincount(self.owners[kept], minlength=len(self.sizes)))

    def total(self, values: Array) -> Array:
        """`[bags]`: the sum of each one's values."""
        return np.bincount(self.owners, values, len(self.sizes))

    def best(self, values: Array) -> Array:
        """`[bags]`: the greatest of each one's values, or 0 if that is more."""
        return greatest(self.owners, values, len(self.sizes))

    def first(self, values: Array) -> Array:
        """`[bags]`: each one's first value, or 0."""
        return np.concatenate([values, _ZERO])[self.starts] * (self.sizes > 0)

    def last(self, values: Array) -> Array:
        """`[bags]`: each one's last value, or 0."""
        return np.concatenate([values, _ZERO])[self.starts + self.sizes - 1] * (self.sizes > 0)

    def direction(self, table: Vectors) -> Vectors:
        """`[bags, width]`: the sum of each one's rows of a `[rows, width]` table, at length 1."""
        order = np.argsort(-self.sizes, kind="stable")
        starts, sums = self.starts[order], np.zeros((len(order), table.shape[1]), np.float32)
        # A place at a time is several times `reduceat`'s speed.
        for place, shorter in enumerate(np.bincount(self.sizes).cumsum()[:-1].tolist()):
            longer = len(order) - shorter
            sums[:longer] += table[self.items[starts[:longer] + place]]
        sums /= np.sqrt(np.einsum("ij,ij->i", sums, sums) + 1e-12)[:, None]
        return sums[np.argsort(order)]


class Tally:
    """The sum of the values of each pair of 32-bit numbers, such as a span and a term.

    Args:
        owners: `[pairs]`
        terms: `[pairs]`
        values: `[pairs]`, or None to count the pairs.
    """

    def __init__(self, owners: Array, terms: Array, values: Array | None = None) -> None:
        keys, rows = encode(paired(owners, terms))
        self.keys = np.concatenate([keys, _LAST_KEY])
        self._sums = np.bincount(rows, values, len(self.keys))

    def __call__(self, owners: Array, terms: Array) -> Array:
        """`[pairs]`: the sums of these `[pairs]`, and 0 for one that was not tallied."""
        if len(self.keys) == 1:
            return np.zeros(len(owners))
        places = self.keys.searchsorted(wanted := paired(owners, terms))
        return self._sums[places] * (self.keys[places] == wanted)

    def distinct(self, count: int) -> Array:
        """`[count]`: how many terms each owner has."""
        return np.bincount((self.keys[:-1] >> np.uint64(32)).astype(np.int64), minlength=count)


class Coded(NamedTuple):
    """A column of Python objects that repeat, so that work on them is done once for each."""

    values: Sequence[Any]
    codes: Array  # [rows]: each one's place in `values`

    @classmethod
    def of(cls, items: Iterable[Hashable]) -> Self:
        """One row for each item."""
        places = defaultdict[Hashable, int](itertools.count().__next__)
        codes = np.fromiter(map(places.__getitem__, items), np.int64)
        return cls(list(places), codes)

    def take(self, rows: Array) -> "Coded":
        """The `[rows]`, by their indices or by a mask."""
        return Coded(self.values, self.codes[rows])

    def tolist(self) -> list[Any]:
        """Each row's value."""
        return list(map(self.values.__getitem__, self.codes.tolist()))

    def used(self) -> "Coded":
        """The same rows, without the values that none has."""
        used, codes = encode(self.codes)
        return Coded(Coded(self.values, used).tolist(), codes)

    def map(self, function: Callable[[Any], Any], dtype: DTypeLike = bool) -> Array:
        """`[rows]`: the function of each one's value."""
        values, codes = self.used() if len(self.values) > len(self.codes) else self
        return _column(list(map(function, values)), dtype)[codes]

    def map_with(
        self, other: "Coded", function: Callable[[Any, Any], Any], dtype: DTypeLike = bool
    ) -> Array:
        """`[rows]`: the function of each one's value here and its value in the other column."""
        if not len(self.codes):
            return np.zeros(0, dtype)
        pairs, codes = encode(self.codes * len(other.values) + other.codes)
        ours, theirs = np.divmod(pairs, len(other.values) or 1)
        sides = Coded(self.values, ours).tolist(), Coded(other.values, theirs).tolist()
        return _column(list(map(function, *sides)), dtype)[codes]
