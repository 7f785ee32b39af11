"""Whether a candidate suits what the text is about, as a frozen sentence encoder sees the two.

What it knows of a name holds for entities that training never saw.
"""

from bisect import bisect
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from spacy_he2eel.agent.encoder import BATCH_PIECES, last_layer, pad_ids
from spacy_he2eel.agent.tokenizer import PieceTokenizer
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.state import State
from spacy_he2eel.episode.text import Bounds, Pieces
from spacy_he2eel.episode.topic import (
    ENTITY_PIECES,
    PASSAGE_PIECES,
    SHORTEST_REMAINDER,
    described,
    passages,
)

_CACHE_SIZE = 150_000
# Links on each side of a mention: the next few, as in a list or a table, and the wider text's.
_NEIGHBOURS = (2, 16)
N_PASSAGES, N_LINK_CONTEXTS = 3, 2 * len(_NEIGHBOURS)
N_CONTEXTS = N_PASSAGES + N_LINK_CONTEXTS
N_TOPIC_FEATURES = 4 * N_CONTEXTS + 1


class Topic(NamedTuple):
    leads: Tensor  # [mentions, width]: the first passage of each one's text
    entities: Tensor  # [outcomes, width]
    remainders: Tensor  # [outcomes, width]: each entity's part that is not the mention's
    fit: Tensor  # [outcomes, contexts]: each remainder's cosine with each context's
    features: Tensor  # [outcomes, topic features]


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
        """Stay in evaluation mode, whatever `mode` is: the weights are frozen."""
        return super().train(False)

    @torch.no_grad()
    def forward(self, texts: Sequence[str], max_pieces: int) -> Tensor:
        """`[texts, width]`: the mean of the last layer, of length 1. An empty text has zeros."""
        if len(self._cache) > _CACHE_SIZE:
            self._cache = {}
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

    def _batches(self, sequences: Sequence[Pieces]) -> Iterator[list[int]]:
        batch: list[int] = []
        for row in sorted(range(len(sequences)), key=lambda row: len(sequences[row])):
            if (len(batch) + 1) * len(sequences[row]) > BATCH_PIECES[self.transformer.device.type]:
                yield batch
                batch = []
            batch.append(row)
        if batch:
            yield batch

    def _encode(self, sequences: Sequence[Pieces]) -> Tensor:
        pieces = pad_ids(sequences, -1, self.transformer.device)
        present = pieces >= 0
        inputs = {"input_ids": pieces.clamp(min=0), "attention_mask": present.long()}
        sums = (last_layer(self, pieces.device, inputs).float() * present[..., None]).sum(1)
        return functional.normalize(sums, dim=1)


def _key(text: str, max_pieces: int) -> int:
    """Not the text itself, which a checkpoint should not hold."""
    digest = blake2b(f"{max_pieces} {text}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


@torch.no_grad()
def read_topic(
    encoder: SentenceEncoder,
    mentions: Sequence[tuple[State, Bounds]],
    outcomes: Sequence[Entity],
    owners: Tensor,
) -> Topic:
    """Compare each outcome's entity with the passages and the links around its mention.

    All of a mention's candidates resemble it, so what tells them apart is compared too.

    Args:
        mentions: Each one's state and words.
        outcomes: Each one's entity.
        owners: `[outcomes]`: each one's index in `mentions`.

    Returns:
        The discriminator's inputs, whose shapes `Topic` gives.
    """
    surfaces = [state.text.surface(*bounds) for state, bounds in mentions]
    vectors = encoder([*surfaces, *map(described, outcomes)], ENTITY_PIECES)
    said, entities = vectors.split([len(surfaces), len(outcomes)])
    around = [passage for state, bounds in mentions for passage in passages(state.text, bounds)]
    contexts = encoder(around, PASSAGE_PIECES).unflatten(0, (len(mentions), N_PASSAGES))
    contexts = torch.cat([contexts, _link_contexts(encoder, mentions)], dim=1)
    remainders = _apart_from(entities, said[owners])
    plain, fit = (
        (theirs[owners] @ ours[..., None])[..., 0]
        for ours, theirs in (
            (entities, contexts),
            (remainders, _apart_from(contexts, said[:, None])),
        )
    )
    cosines = torch.cat([plain, fit], dim=1)
    best = cosines.new_zeros(len(mentions), cosines.shape[1])
    best = best.scatter_reduce(0, owners[:, None].expand_as(cosines), cosines, "amax")
    to_mention = (entities * said[owners]).sum(1, keepdim=True)
    features = torch.cat([4 * cosines, 4 * (cosines - best[owners]), 2 * to_mention], dim=1)
    return Topic(contexts[:, 1], entities, remainders, fit, features)


def _link_contexts(encoder: SentenceEncoder, mentions: Sequence[tuple[State, Bounds]]) -> Tensor:
    """`[mentions, link contexts, width]`: the mean of the neighbours' entities, and of remainders.

    Links of the same words are left out: the discriminator has other evidence of those.
    """
    columns, cells = dict[tuple[str, str], int](), []
    for row, (state, bounds) in enumerate(mentions):
        text, links = state.text, state.entity_links
        here = bisect(links, bounds.start_word, key=lambda link: link.bounds.start_word)
        own_words = text.surface(*bounds).casefold()
        for side, reach in enumerate(_NEIGHBOURS):
            for link in links[max(here - reach, 0) : here + reach]:
                if (surface := text.surface(*link.bounds)).casefold() != own_words:
                    column = columns.setdefault((surface, described(link.entity)), len(columns))
                    cells.append((row, side, column))
    vectors = encoder(["", *(string for pair in columns for string in pair)], ENTITY_PIECES)
    said, entities = vectors[1::2], vectors[2::2]
    is_neighbour = np.zeros((len(mentions), len(_NEIGHBOURS), len(columns)), np.float32)
    is_neighbour[tuple(np.array(cells, int).reshape(-1, 3).T)] = 1
    weights = functional.normalize(torch.from_numpy(is_neighbour).to(vectors.device), p=1, dim=2)
    return torch.cat([weights @ entities, weights @ _apart_from(entities, said)], dim=1)


def _apart_from(vectors: Tensor, directions: Tensor) -> Tensor:
    """`vectors` less their part along the unit `directions`, both `[..., width]`.

    What remains is scaled to length 1, unless it is shorter than `SHORTEST_REMAINDER`.
    """
    rest = vectors - (vectors * directions).sum(-1, keepdim=True) * directions
    return functional.normalize(rest, dim=-1, eps=SHORTEST_REMAINDER)
