"""Names as the table would write them: "Univ." in full, and "Univerity" mended."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache

from tokenizers import Tokenizer

from spacy_he2eel.agent.tokenizer import PieceTokenizer
from spacy_he2eel.candidates.lexicon import Lexicon
from spacy_he2eel.candidates.spelling import misspelt_rows
from spacy_he2eel.kb.hashes import hash_strings
from spacy_he2eel.kb.index import EntityVectors
from spacy_he2eel.kb.keys import alias_key, split_words
from spacy_he2eel.kb.table import Table
from spacy_he2eel.kb.word_index import WordIndex

_SHORTENED = re.compile(r"\b([A-Za-z]{3,9})\.(?!\w)")
# A full stop may also end a whole word, or one that the table shortens too, as "Corp.".
_TIMES_AS_COMMON = 5
_LEAST_MISSPELT = 12  # A shorter name that is one letter off is as likely another.


def mended(name: str, vectors: EntityVectors, tokenizer: PieceTokenizer) -> str | None:
    """The alias that a long name is one letter off, if there is just one."""
    table = vectors.store.table
    if len(alias_key(name)) < _LEAST_MISSPELT or _is_alias(name, table):
        return None
    # A word that the encoder has whole is no misspelling: "Iceland" is not "Ireland".
    words = [word.strip(".,") for word in name.split()]
    odd = [w for w, pieces in zip(words, tokenizer.names(words), strict=True) if len(pieces) > 1]
    near = table.spellings(misspelt_rows(table, name, vectors.alphabet)).tolist() if odd else []
    if len(set(map(alias_key, near))) != 1:
        return None
    alias = " ".join(near[0].split())
    return None if set(split_words(" ".join(odd))) <= set(split_words(alias)) else alias


def written_out(names: Sequence[str], index: WordIndex) -> list[str]:
    """Each name, with a shortened word such as "Univ." as the table's commonest that starts so."""

    def fetch(starts: list[str]) -> dict[str, str]:
        return {start: _commonest_word(start, index) for start in starts}

    store = index.store
    assert store is not None
    starts = [start.lower() for name in names for start in _SHORTENED.findall(name)]
    words = store.cached(("written out", index.subwords.digest), starts, fetch, 50_000)

    def whole(short: re.Match[str]) -> str:
        rest = (words[short[1].lower()] or "")[len(short[1]) :]
        return short[1] + (rest.upper() if short[1].isupper() else rest) if rest else short[0]

    table = store.table
    return [n if "." not in n or _is_alias(n, table) else _SHORTENED.sub(whole, n) for n in names]


def _is_alias(name: str, table: Table) -> bool:
    return len(table.rows_under(hash_strings([alias_key(name)]))[1]) > 0


def _commonest_word(start: str, index: WordIndex) -> str:
    """The index keeps only hashes of its words, so the encoder's vocabulary suggests them."""
    known = _vocabulary(index.subwords.definition)
    words = [start, *known[bisect_left(known, f"{start}a") : bisect_left(known, f"{start}{{")]]
    counts = Lexicon(index, [[word] for word in words]).frequencies[1:]
    counts[0] *= _TIMES_AS_COMMON
    return words[counts.argmax()]


@lru_cache(maxsize=2)
def _vocabulary(definition: str) -> list[str]:
    pieces = Tokenizer.from_str(definition).get_vocab()
    return sorted(piece for piece in pieces if re.fullmatch("[a-z]+", piece))
