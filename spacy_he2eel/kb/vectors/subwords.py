"""Word vectors from subwords, so that every word has one."""

import hashlib
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from spacy_he2eel.episode.text import Pieces
from spacy_he2eel.episode.vectors import CONTEXT_WIDTH, MENTION_WIDTH, Vectors, unit

_NGRAM_SIZES = (3, 4)
_MAX_WORD_CHARS = 40
_CACHE_SIZE = 100_000


class Subwords:
    """`table` is `[pieces, mention width]`, its columns in falling order of variance.

    `digest` names the table and the tokenizer together: an index belongs to one digest.
    """

    def __init__(
        self, table: Vectors, tokenize: Callable[[Sequence[str]], list[Pieces]], digest: str
    ) -> None:
        self._table, self._tokenize, self.digest = table, tokenize, digest
        self._cache: dict[str, Vectors] = {}

    def vectors(self, words: Iterable[str]) -> dict[str, Vectors]:
        """A mapping that holds at least these words, each laid out as an entity vector."""
        if len(self._cache) > _CACHE_SIZE:
            self._cache = {}
        cache = self._cache
        if new := list({word for word in words if word not in cache}):
            meanings = unit(np.array([self._table[list(p)].sum(0) for p in self._pieces(new)]))
            # Pieces know that "Dutch" is near "Netherlands"; n-grams, "Zairean" near "Zaire".
            spellings = unit(np.array([_ngram_vector(word) for word in new], dtype=np.float32))
            parts = unit(meanings + spellings), unit(meanings[:, :CONTEXT_WIDTH])
            cache.update(zip(new, np.hstack(parts), strict=True))
        return cache

    def _pieces(self, words: Sequence[str]) -> list[Pieces]:
        """Words come in lower case, but a cased tokenizer has a name whole only with a capital."""
        spellings = (self._tokenize(words), self._tokenize([word.capitalize() for word in words]))
        return [min(pair, key=len) for pair in zip(*spellings, strict=True)]


def _ngram_vector(word: str) -> Vectors:
    """The sum of a ±1 vector for each character n-gram. A hash gives it, so nothing is stored."""
    marked = f"<{word[:_MAX_WORD_CHARS]}>"
    ngrams = [marked[i : i + n] for n in _NGRAM_SIZES for i in range(len(marked) - n + 1)]
    digests = (hashlib.blake2s(g.encode(), digest_size=MENTION_WIDTH // 8).digest() for g in ngrams)
    bits = np.unpackbits(np.frombuffer(b"".join(digests), np.uint8)).reshape(-1, MENTION_WIDTH)
    return 2 * bits.sum(0, dtype=np.float32) - len(ngrams)
