"""The low-level policy: an LSTM that generates an entity's name, piece by piece (Eq. 4)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from spacy_he2eel.agent.tensors import pad_ids
from spacy_he2eel.episode.text import Pieces
from spacy_he2eel.episode.trie import END_OF_NAME

_START_OF_NAME = -2
_PADDING = -3


class Prefixes(NamedTuple):
    """Low-level states: names generated so far, one to a row."""

    hidden: Tensor  # [rows, hidden]
    cell: Tensor  # [rows, hidden]
    last_piece: Tensor  # [rows]
    mention: Tensor  # [rows, pieces]: the mention, spelt as a name from start to end

    def take(self, rows: Tensor) -> "Prefixes":
        return Prefixes(*(tensor.index_select(0, rows) for tensor in self))


class Trajectories(NamedTuple):
    step_log_probs: Tensor  # [names, steps], zero past the end of a name
    final_states: Tensor  # [names, hidden]


class NamePolicy(nn.Module):
    """`table` in each method is the encoder's frozen `[vocabulary, piece width]` matrix."""

    def __init__(self, *, span_width: int, piece_width: int, hidden: int) -> None:
        super().__init__()
        self.initial = nn.Linear(span_width, 2 * hidden)
        self.start = nn.Parameter(torch.zeros(hidden))
        self.embed = nn.Linear(piece_width, hidden, bias=False)
        self.lstm = nn.LSTMCell(hidden, hidden)
        self.output = nn.Linear(hidden, hidden)
        self.end = nn.Linear(hidden, 1)
        # Copying from the mention is what carries over to names that training never showed.
        self.copy_weights = nn.Linear(hidden, 2)
        nn.init.constant_(self.copy_weights.bias, 2.0)

    def begin(self, spans: Tensor, mentions: Sequence[Pieces]) -> Prefixes:
        hidden, cell = self.initial(spans).chunk(2, dim=-1)
        hidden, cell = self.lstm(self.start.expand_as(hidden), (hidden.tanh(), cell.contiguous()))
        spelt = [(_START_OF_NAME, *mention, END_OF_NAME) for mention in mentions]
        padded = pad_ids(spelt, _PADDING, spans.device)
        return Prefixes(hidden, cell, padded[:, 0], padded)

    def extend(self, prefixes: Prefixes, pieces: Tensor, table: Tensor) -> Prefixes:
        inputs = self.embed(_standardised(table, pieces))
        hidden, cell = self.lstm(inputs, (prefixes.hidden, prefixes.cell))
        return Prefixes(hidden, cell, pieces, prefixes.mention)

    def logits(self, prefixes: Prefixes, pieces: Tensor, table: Tensor) -> Tensor:
        """`[rows, pieces]` for sorted, distinct `pieces`, which may hold `END_OF_NAME`."""
        hidden, mention = prefixes.hidden, prefixes.mention
        logits = self.output(hidden) @ self.embed.weight @ _standardised(table, pieces).T
        logits = torch.where(pieces == END_OF_NAME, self.end(hidden), logits)
        copyable = mention[:, 1:].contiguous()
        columns = torch.searchsorted(pieces, copyable).clamp(max=len(pieces) - 1)
        offered = pieces[columns] == copyable
        comes_next = offered & (mention[:, :-1] == prefixes.last_piece[:, None])
        for weight, flags in zip(self.copy_weights(hidden).T, (offered, comes_next), strict=True):
            hits = torch.zeros_like(logits).scatter_reduce(1, columns, flags.float(), "amax")
            logits = logits + weight[:, None] * hits
        return logits

    def follow(
        self,
        roots: Prefixes,
        names: Sequence[Pieces],
        owners: Tensor,
        table: Tensor,
        *,
        rivals: Tensor | None = None,
    ) -> Trajectories:
        """Generate each name from row `owners[name]` of `roots`, sharing common prefixes.

        A step is normalised over the continuations that the same root's names allow. With
        `rivals`, it is normalised over those pieces and every other name's too.
        """
        steps = pad_ids([(*name, END_OF_NAME) for name in names], _PADDING, owners.device)
        log_probs = roots.hidden.new_zeros(steps.shape)
        final_states = roots.hidden.new_zeros(len(names), roots.hidden.shape[1])
        prefixes, nodes = roots, owners
        unfinished = torch.arange(len(names), device=owners.device)
        for depth in range(steps.shape[1]):
            chosen = steps[unfinished, depth]
            pieces = (chosen if rivals is None else torch.cat([chosen, rivals])).unique()
            columns = torch.searchsorted(pieces, chosen)
            logits = self.logits(prefixes, pieces, table)
            legal = None
            if rivals is None:
                legal = torch.zeros_like(logits, dtype=torch.bool)
                legal[nodes, columns] = True
            log_probs[unfinished, depth] = piece_log_probs(logits, legal)[nodes, columns]
            ends = chosen == END_OF_NAME
            final_states[unfinished[ends]] = prefixes.hidden[nodes[ends]]
            unfinished = unfinished[~ends]
            edges, nodes = (nodes * len(pieces) + columns)[~ends].unique(return_inverse=True)
            parents = prefixes.take(edges // len(pieces))
            prefixes = self.extend(parents, pieces[edges % len(pieces)], table)
        return Trajectories(log_probs, final_states)


def piece_log_probs(logits: Tensor, legal: Tensor | None) -> Tensor:
    """Eq. 4, over the legal continuations alone."""
    return (logits if legal is None else logits.masked_fill(~legal, -torch.inf)).log_softmax(1)


def _standardised(table: Tensor, pieces: Tensor) -> Tensor:
    return functional.layer_norm(table[pieces.clamp(min=0)], table.shape[1:])
