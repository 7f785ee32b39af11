"""A frozen sentence encoder: what it knows of a name holds for entities that training never saw."""

from collections.abc import Iterator, Mapping, Sequence
from hashlib import blake2b
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from spacy_he2eel.agent.tensors import pad_ids
from spacy_he2eel.agent.tokenizer import PieceTokenizer
from spacy_he2eel.episode.text import Pieces

_CACHE_SIZE = 150_000
_BATCH_PIECES = {"cpu": 1536, "cuda": 32768}


class SentenceEncoder(nn.Module):
    def __init__(self, transformer: Any, tokenizer: PieceTokenizer) -> None:
        super().__init__()
        self.transformer, self.tokenizer = transformer.requires_grad_(False).eval(), tokenizer
        self.width: int = transformer.config.hidden_size
        self.use_bf16 = False
        # RoBERTa's family keeps two positions for itself, and two more go to the frame.
        self._capacity = getattr(transformer.config, "max_position_embeddings", 512) - 4
        self._cache: dict[int, NDArray[np.float16]] = {}

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @torch.no_grad()
    def forward(self, texts: Sequence[str], max_pieces: int) -> Tensor:
        """`[texts, width]`: the mean of the last layer, of length 1. An empty text has zeros."""
        if len(self._cache) > _CACHE_SIZE:
            self.clear_cache()
        cache, tokenizer = self._cache, self.tokenizer
        cache[_key("", max_pieces)] = np.zeros(self.width, np.float16)
        keys = {text: _key(text, max_pieces) for text in dict.fromkeys(texts)}
        new = [text for text, key in keys.items() if key not in cache]
        starts = tokenizer.starts(new, min(max_pieces, self._capacity))
        framed = [(*tokenizer.opening, *pieces, *tokenizer.closing) or (0,) for pieces in starts]
        for rows in self._batches(framed):
            vectors = self._encode([framed[row] for row in rows]).half().numpy(force=True)
            cache.update(zip([keys[new[row]] for row in rows], vectors, strict=True))
        stacked = np.array([cache[keys[text]] for text in texts])
        return torch.from_numpy(stacked).to(self.transformer.device).float()

    def cached(self) -> dict[str, Tensor]:
        """A vector's rounding depends on its first batch, so a resumed run needs the same ones."""
        vectors = np.array(list(self._cache.values()), np.float16).reshape(-1, self.width)
        keys = torch.tensor(list(self._cache), dtype=torch.int64)
        return {"keys": keys, "vectors": torch.from_numpy(vectors)}

    def load_cache(self, cached: Mapping[str, Tensor]) -> None:
        self._cache = dict(zip(cached["keys"].tolist(), cached["vectors"].numpy(), strict=True))

    def clear_cache(self) -> None:
        self._cache = {}

    def _batches(self, sequences: Sequence[Pieces]) -> Iterator[list[int]]:
        batch: list[int] = []
        for row in sorted(range(len(sequences)), key=lambda row: len(sequences[row])):
            if (len(batch) + 1) * len(sequences[row]) > _BATCH_PIECES[self.transformer.device.type]:
                yield batch
                batch = []
            batch.append(row)
        if batch:
            yield batch

    def _encode(self, sequences: Sequence[Pieces]) -> Tensor:
        pieces = pad_ids(sequences, -1, self.transformer.device)
        present = pieces >= 0
        with torch.autocast(pieces.device.type, torch.bfloat16, enabled=self.use_bf16):
            output = self.transformer(input_ids=pieces.clamp(min=0), attention_mask=present.long())
        sums = (output.last_hidden_state.float() * present[..., None]).sum(1)
        return functional.normalize(sums, dim=1)


def _key(text: str, max_pieces: int) -> int:
    """Not the text itself, which a checkpoint should not hold."""
    digest = blake2b(f"{max_pieces} {text}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)
