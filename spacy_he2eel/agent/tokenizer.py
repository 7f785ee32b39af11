"""Words and names to pieces."""

import copy
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

from tokenizers import Tokenizer, pre_tokenizers

from spacy_he2eel.episode.text import Pieces

_MAX_PIECES = 24
_MAX_CHARS = 400
_CACHE_SIZE = 200_000


class PieceTokenizer:
    """The encoder's subword tokenizer, with a cache. `opening` and `closing` frame a sequence.

    `adds_word_start` is for a tokenizer that reads "s" as " s", as SentencePiece's do. Weights that
    do not record it were trained with a word start on every word, and keep that.
    """

    def __init__(
        self,
        *,
        definition: str,
        opening: Pieces,
        closing: Pieces,
        unknown: int,
        adds_word_start: bool = False,
    ) -> None:
        self.opening, self.closing, self._unknown = tuple(opening), tuple(closing), unknown
        self._definition = definition
        self._backend = Tokenizer.from_str(definition)
        # Some tokenizer files pad and truncate, and "[SEP]" in a user's text must stay text.
        self._backend.no_padding()
        self._backend.no_truncation()
        self._backend.encode_special_tokens = True
        self._cache: dict[str, Pieces] = {}
        self._adds_word_start = adds_word_start

    @classmethod
    def from_hugging_face(cls, tokenizer: Any) -> "PieceTokenizer":
        """Build one from a fast Hugging Face tokenizer, whose CLS and SEP become the frame."""
        backend = tokenizer.backend_tokenizer
        parts = backend.pre_tokenizer.pre_tokenize_str("a") if backend.pre_tokenizer else ()
        return cls(
            definition=backend.to_str(),
            opening=() if tokenizer.cls_token_id is None else (tokenizer.cls_token_id,),
            closing=() if tokenizer.sep_token_id is None else (tokenizer.sep_token_id,),
            unknown=tokenizer.unk_token_id or 0,
            adds_word_start=any(part != "a" for part, _ in parts),
        )

    def to_dict(self) -> dict[str, Any]:
        """The constructor's arguments, as plain data for JSON."""
        return {
            "definition": self._definition,
            "opening": list(self.opening),
            "closing": list(self.closing),
            "unknown": self._unknown,
            **({"adds_word_start": True} if self._adds_word_start else {}),
        }

    def words(self, words: Sequence[str], after_space: Sequence[bool]) -> list[Pieces]:
        """Each word's piece ids: at least one, so that every word has a place in the encoding.

        `after_space` says of each word whether white space stands before it.
        """
        spaced = [" " * space + word for word, space in zip(words, after_space, strict=True)]
        encoded = self._encode(spaced)
        if self._adds_word_start:
            encoded = self._as_running_text(words, after_space, encoded)
        return [pieces or (self._unknown,) for pieces in encoded]

    def names(self, names: Sequence[str]) -> list[Pieces]:
        """The first pieces of each name or description. NIL's empty name has none."""
        return self._encode([name and " " + name for name in names])

    def starts(self, strings: Sequence[str], max_pieces: int) -> list[Pieces]:
        """The first `max_pieces` piece ids of each string. They are not cached, as names are."""
        cut = [string[: max(_MAX_CHARS, 8 * max_pieces)] for string in strings]
        encodings = self._backend.encode_batch_fast(cut, add_special_tokens=False)
        return [tuple(encoding.ids[:max_pieces]) for encoding in encodings]

    def word_by_word(self, strings: Sequence[str], max_pieces: int) -> list[Pieces]:
        """As `starts` of each after a space, but from the cache of what stands between spaces."""
        words = [string.split(" ", max_pieces)[:max_pieces] for string in strings]
        pieces, found = iter(self.names(list(chain.from_iterable(words)))), []
        for string, own in zip(strings, words, strict=True):
            parts = list(islice(pieces, len(own)))
            # A run of spaces uses up the words, and Chinese is one long word.
            is_cut = "  " in f" {string}" or max(map(len, parts)) == _MAX_PIECES < max_pieces
            whole = self.starts([" " + string], max_pieces) if is_cut else parts
            found.append(tuple(chain(*whole))[:max_pieces])
        return found

    def _as_running_text(
        self, words: Sequence[str], after_space: Sequence[bool], singly: Sequence[Pieces]
    ) -> list[Pieces]:
        """The "s" of "Ada's" goes on where "Ada" ended. No piece spans two words, though."""
        joined = Tokenizer(self._backend.model)  # It shares the vocabulary.
        joined.normalizer = self._backend.normalizer
        joined.pre_tokenizer = _without_word_start(copy.deepcopy(self._backend.pre_tokenizer))
        rows, pieces = [row for row, space in enumerate(after_space) if not space], list(singly)
        encodings = joined.encode_batch_fast([words[row][:_MAX_CHARS] for row in rows])
        for row, encoding in zip(rows, encodings, strict=True):
            pieces[row] = tuple(encoding.ids[:_MAX_PIECES])
        # SentencePiece has "</s>" among its ordinary pieces, and a user's must stay text.
        frame = {*self.opening, *self.closing}
        return [tuple(self._unknown if p in frame else p for p in word) for word in pieces]

    def _encode(self, strings: Sequence[str]) -> list[Pieces]:
        if len(self._cache) > _CACHE_SIZE:
            self._cache = {}
        cache = self._cache
        if new := set(strings).difference(cache):
            if max(map(len, new)) > _MAX_CHARS:  # No more is read, so none is kept.
                return self._encode([string[:_MAX_CHARS] for string in strings])
            cache.update(self._as_words(list(new)))
        return list(map(cache.__getitem__, strings))

    def _as_words(self, strings: list[str]) -> dict[str, Pieces]:
        """As `starts` would give them. One encoding for all takes half the time of one for each."""
        encoding = self._backend.encode(strings, is_pretokenized=True, add_special_tokens=False)
        pieces = [list[int]() for _ in strings]
        for piece, row in zip(encoding.ids, encoding.word_ids, strict=True):
            pieces[row or 0].append(piece)
        return {s: tuple(own[:_MAX_PIECES]) for s, own in zip(strings, pieces, strict=True)}


def _without_word_start(step: Any) -> Any:
    if isinstance(step, pre_tokenizers.Sequence):
        steps: Any = step  # It can be indexed, and so iterated.
        return pre_tokenizers.Sequence(list(map(_without_word_start, steps)))
    if isinstance(step, pre_tokenizers.Metaspace):
        step.prepend_scheme = "never"
    elif isinstance(step, pre_tokenizers.ByteLevel):
        step.add_prefix_space = False
    return step
