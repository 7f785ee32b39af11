"""The name generator: an LSTM that spells an entity's name, piece by piece (Eq. 4)."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from spacy_he2eel.agent.encoder import pad_ids, scatter_rows
from spacy_he2eel.episode.text import Pieces
from spacy_he2eel.episode.trie import END_OF_NAME

Indices = NDArray[np.int64]

_START_OF_NAME = -2
_PADDING = -3


class Prefixes(NamedTuple):
    """Low-level states: names generated so far, one to a row."""

    hidden: Tensor  # [rows, hidden]
    cell: Tensor  # [rows, hidden]
    last_piece: Tensor  # [rows]
    mention: Tensor  # [rows, pieces]: the mention, spelt as a name from start to end

    def take(self, rows: Tensor) -> "Prefixes":
        """The states in `rows`, which are `[rows]` indices and may repeat."""
        return Prefixes(*(tensor.index_select(0, rows) for tensor in self))


class Trajectories(NamedTuple):
    """What the generator gave each step of some names, and its state at the end of each."""

    step_log_probs: Tensor  # [names, steps], zero past the end of a name
    final_states: Tensor  # [names, hidden]


class PrefixTree(NamedTuple):
    """Names as trees of pieces, so that a shared prefix is generated once.

    Nodes are numbered from the roots on, a depth at a time. Edges are sorted by their parent.
    Each edge that does not end a name leads to a node, and those nodes are in the edges' order.
    """

    parents: Indices  # [edges]
    pieces: Indices  # [edges]
    level_sizes: list[int]  # The number of nodes at each depth, from the roots'.
    paths: Indices  # [names, steps]: each step's edge, -1 past the end of the name
    ends: Indices  # [names]: the node at which each ends

    @classmethod
    def of(cls, names: Sequence[Pieces], roots: Indices, n_roots: int) -> Self:
        """Merge the common prefixes of the names that have the same root.

        `roots`, `[names]`, has each name's root, which is below `n_roots`.
        """
        lengths = np.fromiter(map(len, names), np.int64, len(names))
        steps = np.full((len(names), lengths.max() + 1), END_OF_NAME)
        steps[np.arange(steps.shape[1]) < lengths[:, None]] = list(chain.from_iterable(names))
        base = steps.max() - END_OF_NAME + 1
        paths, nodes, level_sizes = np.full(steps.shape, -1), roots.copy(), [n_roots]
        edges: list[Indices] = []
        for depth in range(steps.shape[1]):
            rows = np.flatnonzero(lengths >= depth)
            codes = nodes[rows] * base + steps[rows, depth] - END_OF_NAME
            distinct, which = np.unique(codes, return_inverse=True)
            paths[rows, depth] = sum(map(len, edges)) + which
            goes_on = distinct % base > 0
            children = sum(level_sizes) + goes_on.cumsum() - 1
            nodes[rows] = np.where(goes_on[which], children[which], nodes[rows])
            edges.append(distinct)
            level_sizes.append(int(goes_on.sum()))
        parents, pieces = np.divmod(np.concatenate(edges), base)
        return cls(parents, pieces + END_OF_NAME, level_sizes[:-1], paths, nodes)


class NameGenerator(nn.Module):
    """An LSTM over a name's pieces, which starts from the mention and may copy from it.

    `table` in each method is the encoder's frozen `[vocabulary, piece width]` matrix.
    """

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
        """The states before a name's first piece, a row for each span.

        `spans` are the encoder's vectors, `[spans, span width]`, and `mentions` their pieces.
        """
        hidden, cell = self.initial(spans).chunk(2, dim=-1)
        hidden, cell = self.lstm(self.start.expand_as(hidden), (hidden.tanh(), cell.contiguous()))
        spelt = [(_START_OF_NAME, *mention, END_OF_NAME) for mention in mentions]
        padded = pad_ids(spelt, _PADDING, spans.device)
        return Prefixes(hidden, cell, padded[:, 0], padded)

    def extend(self, prefixes: Prefixes, pieces: Tensor, table: Tensor) -> Prefixes:
        """The states after each row of `prefixes` has taken its own one of `pieces`, `[rows]`."""
        return self._step(prefixes, pieces, self.embed(_standardised(table, pieces)))

    def logits(self, prefixes: Prefixes, pieces: Tensor, table: Tensor) -> Tensor:
        """The logits, `[rows, pieces]`, of each piece's coming next in each row of `prefixes`.

        `pieces`, `[pieces]`, are sorted and distinct, and may hold `END_OF_NAME`.
        """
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
        self, roots: Prefixes, names: Sequence[Pieces], owners: Indices, table: Tensor
    ) -> Trajectories:
        """Score given names, generating each common prefix once.

        A step is normalised over the continuations that the same root's names allow.

        Args:
            roots: What `begin` gave, a row for each span.
            owners: `[names]`: each name's row in `roots`.

        Returns:
            Each step's log-probability, `[names, steps]`, and the last states, `[names, hidden]`.
        """
        tree = PrefixTree.of(names, owners, len(roots.hidden))
        nodes, embedded = self._unroll(roots, tree, table)
        # A step with no alternative is certain, and most are such.
        branches = np.bincount(tree.parents)
        forks, choices = np.flatnonzero(branches > 1), np.flatnonzero(branches[tree.parents] > 1)
        to_device = partial(torch.as_tensor, device=table.device)
        present = to_device(np.arange(branches.max()) < branches[forks, None])
        logits = self._chosen_logits(
            nodes.take(to_device(forks)),
            to_device(np.arange(len(forks)).repeat(branches[forks])),
            to_device(tree.pieces[choices]),
            embedded.index_select(0, to_device(choices)),
        )
        chosen = scatter_rows(logits, present).log_softmax(1)[present]
        # The first place stays zero, for the steps past the end of a name.
        by_edge = chosen.new_zeros(len(tree.parents) + 1).index_copy(
            0, to_device(choices + 1), chosen
        )
        log_probs = by_edge.index_select(0, to_device(tree.paths.ravel() + 1))
        final_states = nodes.hidden.index_select(0, to_device(tree.ends))
        return Trajectories(log_probs.view(tree.paths.shape), final_states)

    def spell(
        self, roots: Prefixes, names: Sequence[Pieces], table: Tensor, *, rivals: Tensor
    ) -> Tensor:
        """Score one name for each root, against pieces that need be in no candidate's name.

        Args:
            roots: What `begin` gave, a row for each name.
            rivals: `[rivals]`: piece ids. Each step is normalised over these and all the names'
                pieces.

        Returns:
            The log-probabilities, `[steps of all the names]`, with every name's first step first.
        """
        tree = PrefixTree.of(names, np.arange(len(names)), len(names))
        nodes, _ = self._unroll(roots, tree, table)
        # With one name to a root, each node has one edge.
        chosen = torch.as_tensor(tree.pieces, device=table.device)
        pieces = torch.cat([chosen, rivals]).unique()
        log_probs = piece_log_probs(self.logits(nodes, pieces, table), None)
        return log_probs.gather(1, torch.searchsorted(pieces, chosen)[:, None])[:, 0]

    def _unroll(self, roots: Prefixes, tree: PrefixTree, table: Tensor) -> tuple[Prefixes, Tensor]:
        """The state at each of the tree's nodes, and its edges' embeddings, `[edges, hidden]`."""
        leading = np.flatnonzero(tree.pieces != END_OF_NAME)
        level_starts = np.cumsum([0, *tree.level_sizes[:-1]])
        parent_rows = tree.parents[leading] - level_starts[:-1].repeat(tree.level_sizes[1:])
        distinct, columns, edges, rows = (
            torch.as_tensor(array, device=table.device)
            for array in (*np.unique(tree.pieces, return_inverse=True), leading, parent_rows)
        )
        embedded = self.embed(_standardised(table, distinct)).index_select(0, columns)
        steps = (rows, distinct[columns[edges]], embedded.index_select(0, edges))
        levels = [roots]
        if len(leading):
            by_level = (tensor.split(tree.level_sizes[1:]) for tensor in steps)
            for parents, pieces, inputs in zip(*by_level, strict=True):
                levels.append(self._step(levels[-1].take(parents), pieces, inputs))
        return Prefixes(*map(torch.cat, zip(*levels, strict=True))), embedded

    def _step(self, prefixes: Prefixes, pieces: Tensor, embedded: Tensor) -> Prefixes:
        """One step of the LSTM on `pieces`, `[rows]`, which are `embedded` as `[rows, hidden]`."""
        hidden, cell = self.lstm(embedded, (prefixes.hidden, prefixes.cell))
        return Prefixes(hidden, cell, pieces, prefixes.mention)

    def _chosen_logits(
        self, prefixes: Prefixes, rows: Tensor, pieces: Tensor, embedded: Tensor
    ) -> Tensor:
        """`[pieces]`: what `logits` gives each piece in its own row of `prefixes`.

        `rows` and `pieces` are `[pieces]`, and `embedded` is `[pieces, hidden]`.
        """
        output, end, copy_weights = (
            layer(prefixes.hidden).index_select(0, rows)
            for layer in (self.output, self.end, self.copy_weights)
        )
        logits = torch.where(pieces == END_OF_NAME, end[:, 0], (output * embedded).sum(1))
        mention = prefixes.mention[rows]
        offered = mention[:, 1:] == pieces[:, None]
        comes_next = offered & (mention[:, :-1] == prefixes.last_piece[rows, None])
        return logits + (copy_weights * torch.stack([offered.any(1), comes_next.any(1)], 1)).sum(1)


def piece_log_probs(logits: Tensor, legal: Tensor | None) -> Tensor:
    """Eq. 4: a log-softmax of `logits` over the `legal` pieces, or over all if that is None.

    Both arguments and the result are `[rows, pieces]`.
    """
    return (logits if legal is None else logits.masked_fill(~legal, -torch.inf)).log_softmax(1)


def _standardised(table: Tensor, pieces: Tensor) -> Tensor:
    """The rows `pieces`, `[pieces]`, of `table`, layer-normalised: `[pieces, piece width]`."""
    return functional.layer_norm(table[pieces.clamp(min=0)], table.shape[1:])
