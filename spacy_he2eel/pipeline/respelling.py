"""Names as the table would write them: "Univ." in full, and "Univerity" mended."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from tokenizers import Tokenizer

from spacy_he2eel.agent.tokenizer import PieceTokenizer
from spacy_he2eel.candidates.lexicon import Lexicon
from spacy_he2eel.candidates.spelling import misspelt_rows
from spacy_he2eel.kb.hashes import hash_strings
from spacy_he2eel.kb.index import EntityVectors
from spacy_he2eel.kb.keys import key_of, split_words
from spacy_he2eel.kb.table import Table
from spacy_he2eel.kb.word_index import WordIndex

_SHORTENED = re.compile(r"\b([A-Za-z]{3,9})\.(?!\w)")
# A full stop may also end a whole word, or one that the table shortens too, as "Corp.".
_TIMES_AS_COMMON = 5
_LEAST_MISSPELT = 12  # A shorter name that is one letter off is as likely another.


def mended(
    names: Sequence[str], vectors: EntityVectors, tokenizer: PieceTokenizer
) -> dict[int, str]:
    """By a long name's place, the alias that it is one letter off, if there is just one."""
    table, odd = vectors.store.table, dict[int, str]()
    for place, (name, is_alias) in enumerate(zip(names, _are_aliases(names, table), strict=True)):
        if not is_alias and len(key_of(name)) >= _LEAST_MISSPELT:
            # A word that the encoder has whole is no misspelling: "Iceland" is not "Ireland".
            words = [word.strip(".,") for word in name.split()]
            pairs = zip(words, tokenizer.names(words), strict=True)
            if said := " ".join(word for word, pieces in pairs if len(pieces) > 1):
                odd[place] = said
    places, near = list(odd), dict[int, list[str]]()
    owners, rows = misspelt_rows(table, [names[place] for place in places], vectors.alphabet)
    for owner, alias in zip(owners.tolist(), table.spellings(rows).tolist(), strict=True):
        near.setdefault(places[owner], []).append(alias)
    return {
        place: " ".join(aliases[0].split())
        for place, aliases in near.items()
        if len(set(map(key_of, aliases))) == 1
        and not set(split_words(odd[place])) <= set(split_words(aliases[0]))
    }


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

    pairs = zip(names, _are_aliases(names, store.table), strict=True)
    return [name if is_alias else _SHORTENED.sub(whole, name) for name, is_alias in pairs]


def _are_aliases(names: Sequence[str], table: Table) -> list[bool]:
    owners, _ = table.rows_under(hash_strings(list(map(key_of, names))))
    return (np.bincount(owners, minlength=len(names)) > 0).tolist()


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
