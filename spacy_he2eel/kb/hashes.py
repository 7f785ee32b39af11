"""64-bit hashes of strings, from which those of joined or misspelt strings follow by arithmetic.

A hash is a polynomial in the characters. Indexes store them, so they are part of their format.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from spacy_he2eel.kb.arrays import Array, spread

_BASE = 0x9E3779B97F4A7C15
_INVERSE = np.uint64(pow(_BASE, -1, 2**64))
_LETTERS_AT_ONCE = 2_048  # Each has two variants for each letter of the alphabet.


def hash_strings(strings: Sequence[str]) -> Array:
    """`[strings]`: their hashes. That of the empty string is 0."""
    if not strings:
        return np.zeros(0, np.uint64)
    sizes, _, places, codes = _characters(strings)
    sums, ends = _running(codes * _powers(places + 1)), sizes.cumsum()
    return sums[ends] - sums[ends - sizes]


def joined_hashes(hashes: Array, sizes: Array) -> Array:
    """`[rows, strings]`: the hash of each row's first string, of its first two joined, and so on.

    Args:
        hashes: `[rows, strings]`
        sizes: `[rows, strings]`, in characters.
    """
    return (hashes * _powers(sizes.cumsum(1) - sizes)).cumsum(1)


def mixed(hashes: Array, *numbers: Array) -> Array:
    """`[rows]`: one hash for each row of some `[rows]` columns."""
    for column in numbers:
        hashes = (hashes ^ hashes >> np.uint64(29)) * np.uint64(_BASE) + column.astype(np.uint64)
    return hashes


def one_letter_off(keys: Sequence[str], alphabet: str) -> Iterator[tuple[Array, Array]]:
    """The keys with a letter dropped, added, replaced, or swapped with the next character.

    Yields:
        `[places]`: a key's index. `[places, variants]`: hashes of its variants. Some repeat, and
        some are the key's own.
    """
    letters, closed = _characters([alphabet])[3], [f"{key}\0" for key in keys]
    sizes, owners, places, codes = _characters(closed)
    ends, is_letter = sizes.cumsum(), np.fromiter(map(str.isalpha, "".join(closed)), bool)
    codes[ends - 1] = 0  # It stands for the place after the last character.
    powers, following = _powers(places + 1), np.roll(codes, -1)
    following = np.where(following == 0, codes, following)
    sums = _running(codes * powers)
    heads, wholes = (
        sums[:-1] - sums[ends - sizes][owners],
        (sums[ends] - sums[ends - sizes])[owners],
    )
    tails, own, base = wholes - heads, codes * powers, np.uint64(_BASE)
    dropped = heads + (tails - own) * _INVERSE
    swapped = wholes + (following - codes) * (powers - powers * base)
    for first in range(0, len(codes), _LETTERS_AT_ONCE):
        part = slice(first, first + _LETTERS_AT_ONCE)
        new, rows = powers[part, None] * letters, np.flatnonzero(is_letter[part])
        yield owners[part], (heads[part] + tails[part] * base)[:, None] + new
        replaced = (wholes[part] - own[part])[rows, None] + new[rows]
        yield (
            owners[part][rows],
            np.column_stack([replaced, dropped[part][rows], swapped[part][rows]]),
        )


def _characters(strings: Sequence[str]) -> tuple[Array, Array, Array, Array]:
    """`[strings]` sizes, and for all the `[characters]` their string, place and code from 1."""
    sizes = np.fromiter(map(len, strings), np.int64, len(strings))
    codes = np.frombuffer("".join(strings).encode("utf-32-le", "surrogatepass"), "<u4")
    return sizes, *spread(np.zeros_like(sizes), sizes), codes.astype(np.uint64) + np.uint64(1)


def _powers(exponents: Array) -> Array:
    """Of the base, in the shape of the exponents."""
    factors = np.full(exponents.max(initial=0) + 1, _BASE, np.uint64)
    factors[0] = 1
    return factors.cumprod()[exponents]


def _running(values: Array) -> Array:
    """`[values + 1]`: the sum of those before each place."""
    sums = np.zeros(len(values) + 1, np.uint64)
    values.cumsum(out=sums[1:])
    return sums
