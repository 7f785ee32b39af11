"""Words and names to pieces."""

from collections.abc import Sequence
from typing import Any

from tokenizers import Tokenizer

from spacy_he2eel.episode.text import Pieces

_MAX_PIECES = 24
_MAX_CHARS = 400
_CACHE_SIZE = 200_000


class PieceTokenizer:
    def __init__(self, *, definition: str, opening: Pieces, closing: Pieces, unknown: int) -> None:
        self.opening, self.closing, self._unknown = tuple(opening), tuple(closing), unknown
        self._definition = definition
        self._backend = Tokenizer.from_str(definition)
        # Some tokenizer files pad and truncate, and "[SEP]" in a user's text must stay text.
        self._backend.no_padding()
        self._backend.no_truncation()
        self._backend.encode_special_tokens = True
        self._cache: dict[str, Pieces] = {}

    @classmethod
    def from_hugging_face(cls, tokenizer: Any) -> "PieceTokenizer":
        return cls(
            definition=tokenizer.backend_tokenizer.to_str(),
            opening=() if tokenizer.cls_token_id is None else (tokenizer.cls_token_id,),
            closing=() if tokenizer.sep_token_id is None else (tokenizer.sep_token_id,),
            unknown=tokenizer.unk_token_id or 0,
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "definition": self._definition,
            "opening": list(self.opening),
            "closing": list(self.closing),
            "unknown": self._unknown,
        }

    def words(self, words: Sequence[str], after_space: Sequence[bool]) -> list[Pieces]:
        """At least one piece for each word, so that each has a place in the encoding."""
        spaced = [" " * space + word for word, space in zip(words, after_space, strict=True)]
        return [pieces or (self._unknown,) for pieces in self._encode(spaced)]

    def names(self, names: Sequence[str]) -> list[Pieces]:
        """The first pieces of each name or description. NIL's empty name has none."""
        return self._encode([name and " " + name for name in names])

    def starts(self, strings: Sequence[str], max_pieces: int) -> list[Pieces]:
        """The first pieces of each string. Unlike words and names, they are not remembered."""
        cut = [string[: max(_MAX_CHARS, 8 * max_pieces)] for string in strings]
        encodings = self._backend.encode_batch_fast(cut, add_special_tokens=False)
        return [tuple(encoding.ids[:max_pieces]) for encoding in encodings]

    def _encode(self, strings: Sequence[str]) -> list[Pieces]:
        if len(self._cache) > _CACHE_SIZE:
            self._cache = {}
        cache = self._cache
        if new := list({string for string in strings if string not in cache}):
            cache.update(zip(new, self.starts(new, _MAX_PIECES), strict=True))
        return [cache[string] for string in strings]
