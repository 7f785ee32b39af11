"""How much is remembered of work on strings."""

from functools import lru_cache

# A language's common words, and the names of a large batch. Dozens of caches hold this many, and
# memory grows until all are full.
STRINGS_KEPT = 25_000
kept_for_strings = lru_cache(maxsize=STRINGS_KEPT)
