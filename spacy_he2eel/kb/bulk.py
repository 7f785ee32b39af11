"""Word vectors for all the words of a large table: the same values, by shorter ways.

Most such words are plain: a few lower-case ASCII letters and digits.
"""

import re
from collections.abc import Callable, Sequence
from string import ascii_lowercase, digits

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from tokenizers import Tokenizer, normalizers, pre_tokenizers

from spacy_he2eel.episode.text import Pieces
from spacy_he2eel.episode.vectors import MENTION_WIDTH, Vectors
from spacy_he2eel.kb.embedding import NGRAM_SIZES, Subwords, by_length, ngram_digest, signs_summed

# Too short for its pieces or its n-grams to be cut.
_PLAIN = re.compile(r"[a-z0-9]{1,20}")
_SIGNS = f"<>{ascii_lowercase}{digits}".encode()
# An n-gram is a number with these digits. None is 0, so that "a" and "aa" differ.
_AS_DIGITS, _BASE = bytes.maketrans(_SIGNS, bytes(range(1, len(_SIGNS) + 1))), len(_SIGNS) + 1
_CACHE_SIZE = 100_000


class BulkSubwords(Subwords):
    def __init__(self, usual: Subwords) -> None:
        tokenizer = Tokenizer.from_str(usual.definition)
        # BERT's first steps, which take most of its time, leave a plain word as it is.
        is_bert = (
            isinstance(tokenizer.normalizer, normalizers.BertNormalizer)
            and isinstance(tokenizer.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
            and all(token.special for token in tokenizer.get_added_tokens_decoder().values())
        )
        tokenize = self._bert_pieces if is_bert else usual._tokenize
        super().__init__(usual._table, tokenize, usual.digest, usual.definition)
        self._usual, self._model, self._known = usual, tokenizer.model, dict[str, Pieces]()
        self._is_hashed = np.zeros(_BASE ** max(NGRAM_SIZES), bool)
        self._digests = np.zeros((len(self._is_hashed), MENTION_WIDTH // 8), np.uint8)

    def _kept(
        self, kind: object, words: Sequence[str], find: Callable[[list[str]], Vectors], width: int
    ) -> Vectors:
        """Few words come again in another page, so none is remembered."""
        return find(list(words))

    def _bert_pieces(self, words: Sequence[str]) -> list[Pieces]:
        if len(self._known) > _CACHE_SIZE:
            self._known = {}
        known, split, others = self._known, self._model.tokenize, []
        for word in words:
            if word in known:
                continue
            if _PLAIN.fullmatch(word):
                known[word] = tuple([token.id for token in split(word)])
            else:
                others.append(word)
        known.update(zip(others, self._usual._tokenize(others), strict=True))
        return list(map(known.__getitem__, words))

    def _spellings(self, words: Sequence[str]) -> Vectors:
        sums = np.empty((len(words), MENTION_WIDTH), np.float32)
        for length, rows in by_length([w if _PLAIN.fullmatch(w) else "" for w in words]).items():
            alike = [words[row] for row in rows]
            sums[rows] = signs_summed(self._hashed(alike)) if length else super()._spellings(alike)
        return sums

    def _hashed(self, words: Sequence[str]) -> NDArray[np.uint8]:
        """`[n-grams, words, bytes]`, for plain words of one length."""
        text, found = f"<{'><'.join(words)}>", []
        signs = np.frombuffer(text.encode().translate(_AS_DIGITS), np.uint8).reshape(len(words), -1)
        width = signs.shape[1]
        for n in (n for n in NGRAM_SIZES if n <= width):
            ngrams = sliding_window_view(signs.T, n, axis=0) @ _BASE ** np.arange(n)
            places, rows = np.nonzero(~self._is_hashed[ngrams])
            new, firsts = np.unique(ngrams[places, rows], return_index=True)
            starts = (rows * width + places)[firsts].tolist()
            digests = b"".join([ngram_digest(text[start : start + n]) for start in starts])
            self._digests[new] = np.frombuffer(digests, np.uint8).reshape(-1, MENTION_WIDTH // 8)
            self._is_hashed[new] = True
            found.append(self._digests.take(ngrams, axis=0))
        return np.concatenate(found)
