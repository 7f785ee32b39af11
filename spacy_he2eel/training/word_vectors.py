"""The word vectors stage: static piece vectors, distilled from the encoder and fitted to synonyms.

A text's vector is the sum of its pieces'. No link is trained on, so that the low-level policy
later meets these vectors as it will on a user's table.
"""

from collections.abc import Sequence
from itertools import accumulate, chain
from random import Random

import torch
from spacy.training import Example
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm, trange

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.encoder import BATCH_PIECES, pad_ids
from spacy_he2eel.agent.tokenizer import PieceTokenizer
from spacy_he2eel.episode.text import Pieces
from spacy_he2eel.inference.batching import batch_by_length
from spacy_he2eel.kb.keys import split_words
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.training.phrases import Synonyms, gather_phrases
from spacy_he2eel.training.plan import WordVectorsPlan

_MAX_PIECES, _BATCH = 24, 512
_SHARPNESS, _SYNONYM_WEIGHT, _SINGLES_WEIGHT, _SINGLES_EVERY = 12.0, 0.12, 0.3, 8
_HOLD_OUT_EVERY, _MOST_HELD_OUT = 50, 2_000
_COMMON_SHARE = 1e-3


def fit_word_vectors(
    linker: Linker, examples: Sequence[Example], plan: WordVectorsPlan, rng: Random
) -> dict[str, float]:
    """Give the linker new word vectors. Its encoder is the teacher, and no label is read.

    Returns the figures to log: the last loss, and the share of held-out synonyms that rank their
    own partner first, before and after.
    """
    agent, tokenizer = linker.agent.eval(), linker.agent.tokenizer
    texts, synonyms = gather_phrases(linker, examples, plan, rng)
    phrases = [pieces for pieces in _pieces(tokenizer, texts) if pieces]
    n_pieces, width = agent.word_vectors.shape
    singles = [(piece,) for piece in range(n_pieces)]
    targets = _reduced(_encoded(agent, [*singles, *phrases]), width)
    alone, together = targets.split([n_pieces, len(phrases)])

    # A common piece says little, and starts short.
    counts = torch.bincount(torch.tensor(list(chain(*phrases))).long(), minlength=n_pieces)
    lengths = _COMMON_SHARE / (_COMMON_SHARE + counts / counts.sum().clamp(min=1))
    table = (alone * lengths[:, None]).requires_grad_()
    held_out, synonyms = _hold_out(synonyms, rng)
    figures = {"synonyms_before": _accuracy(table, tokenizer, held_out)} if held_out else {}
    optimizer = torch.optim.Adam([table], fused=True)
    for step in trange(plan.steps, desc="word vectors", leave=False, mininterval=2, disable=None):
        optimizer.param_groups[0]["lr"] = plan.learn_rate * min(1, 2 * (1 - step / plan.steps))
        some = slice(step % _SINGLES_EVERY, None, _SINGLES_EVERY)
        loss = _SINGLES_WEIGHT * (1 - functional.cosine_similarity(table[some], alone[some]).mean())
        if rows := rng.sample(range(len(phrases)), min(_BATCH, len(phrases))):
            vectors = _embed(table, [phrases[row] for row in rows])
            loss = loss + 1 - (vectors * together[rows]).sum(1).mean()
        if synonyms:
            # All of one table, so that the wrong partners are of the same field.
            (entities,) = rng.choices(synonyms, [len(entities) ** 0.5 for entities in synonyms])
            pairs = _pairs(rng.sample(entities, min(_BATCH, len(entities))), rng)
            logits, right = _SHARPNESS * _cosines(table, tokenizer, pairs), torch.arange(len(pairs))
            loss = loss + _SYNONYM_WEIGHT * functional.cross_entropy(logits, right)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        figures["loss_word_vectors"] = loss.item()
    if held_out:
        figures["synonyms_after"] = _accuracy(table, tokenizer, held_out)
    # A telling word has a length of about 1.
    linker.set_word_vectors((table / table.norm(dim=1).median()).detach().half())
    return figures


def _hold_out(synonyms: Sequence[Synonyms], rng: Random) -> tuple[Synonyms, list[Synonyms]]:
    """Pairs of names to score, and what is left of each table."""
    held_out, left = [], [list(entities) for entities in synonyms]
    for entities in left:
        held_out += _pairs(entities[_HOLD_OUT_EVERY - 1 :: _HOLD_OUT_EVERY], rng)
        del entities[_HOLD_OUT_EVERY - 1 :: _HOLD_OUT_EVERY]
    return rng.sample(held_out, min(len(held_out), _MOST_HELD_OUT)), left


def _pairs(entities: Synonyms, rng: Random) -> Synonyms:
    return [rng.sample(names, 2) for names in entities]


def _pieces(tokenizer: PieceTokenizer, texts: Sequence[str]) -> list[Pieces]:
    return tokenizer.starts([" ".join(split_words(text)) for text in texts], _MAX_PIECES)


@torch.no_grad()
def _encoded(agent: Agent, sequences: Sequence[Pieces]) -> Tensor:
    """`[sequences, encoder width]`, on the CPU: the mean of the last layer, of length 1."""
    frame, vectors = agent.frame, torch.zeros(len(sequences), agent.encoder.width)
    framed = [(*frame.opening, *s[: frame.plain_pieces], *frame.closing) for s in sequences]
    batches = batch_by_length(list(map(len, framed)), BATCH_PIECES[agent.device.type])
    for rows in tqdm(batches, "encoding phrases", leave=False, mininterval=2, disable=None):
        pieces = pad_ids([framed[row] for row in rows], -1, agent.device)
        present = (pieces >= 0).long()
        hidden = agent.encoder.transform(input_ids=pieces.clamp(min=0), attention_mask=present)
        vectors[rows] = (hidden.float() * present[..., None]).sum(1).cpu()
    return functional.normalize(vectors, dim=1)


def _reduced(vectors: Tensor, width: int) -> Tensor:
    """`[rows, any]` to `[rows, width]`: the first principal components, padded if too few."""
    centred = vectors - vectors.mean(0)
    axes = torch.linalg.eigh(centred.T @ centred).eigenvectors.flip(1)[:, :width]
    return functional.pad(functional.normalize(centred @ axes, dim=1), (0, width - axes.shape[1]))


def _embed(table: Tensor, texts: Sequence[Pieces]) -> Tensor:
    """`[texts, width]`, of length 1, from a `table` of `[pieces, width]`."""
    pieces = torch.tensor(list(chain(*texts)), dtype=torch.long)
    offsets = torch.tensor([0, *accumulate(map(len, texts[:-1]))])
    return functional.normalize(functional.embedding_bag(pieces, table, offsets, mode="sum"), dim=1)


def _cosines(table: Tensor, tokenizer: PieceTokenizer, pairs: Synonyms) -> Tensor:
    """`[pairs, pairs]`: each first name with each second, by a `table` of `[pieces, width]`."""
    vectors = _embed(table, _pieces(tokenizer, list(chain(*pairs))))
    return vectors[::2] @ vectors[1::2].T


@torch.no_grad()
def _accuracy(table: Tensor, tokenizer: PieceTokenizer, pairs: Synonyms) -> float:
    """The share of first names that are nearest their own second, by `[pieces, width]` vectors."""
    best = _cosines(table, tokenizer, pairs).argmax(1)
    return (best == torch.arange(len(pairs))).float().mean().item()
