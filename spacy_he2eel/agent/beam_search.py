"""Trie-constrained beam search over the KB's names, for mentions that no alias matches."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from spacy_he2eel.agent.name_generator import NameGenerator, Prefixes, piece_log_probs
from spacy_he2eel.episode.trie import END_OF_NAME, NameTrie, Node


class _Beam(NamedTuple):
    log_prob: float
    mention: int
    node: Node
    parent_row: int = 0
    piece: int = 0


@torch.no_grad()
def search_names(
    policy: NameGenerator, roots: Prefixes, trie: NameTrie, table: Tensor, *, width: int
) -> list[list[Node]]:
    """Find each mention's likeliest names among those of the KB.

    Args:
        roots: The generator's first states, a row for each mention.
        trie: The KB's names.
        table: The encoder's piece embeddings, `[vocabulary, piece width]`.
        width: The beam's, and the most names that a mention gets.

    Returns:
        For each mention, the trie's nodes at which its names end, best first.
    """
    finished: list[list[_Beam]] = [[] for _ in roots.hidden]
    beams = [_Beam(0.0, row, trie.root) for row in range(len(finished)) if trie.root.stop]
    prefixes = roots
    while beams:
        offers = _continuations(policy, prefixes, beams, trie, table, width)
        beams = []
        for mention, options in offers.items():
            best = sorted(finished[mention] + options, reverse=True)[:width]
            finished[mention] = [beam for beam in best if beam.piece == END_OF_NAME]
            beams += [beam for beam in best if beam.piece != END_OF_NAME]
        if beams:
            steps = [(beam.parent_row, beam.piece) for beam in beams]
            rows, pieces = torch.tensor(steps, device=table.device).T
            prefixes = policy.extend(prefixes.take(rows), pieces, table)
    return [[beam.node for beam in names] for names in finished]


def _continuations(
    policy: NameGenerator,
    prefixes: Prefixes,
    beams: list[_Beam],
    trie: NameTrie,
    table: Tensor,
    width: int,
) -> dict[int, list[_Beam]]:
    """By mention, the `width` likeliest ways to extend each of its beams by one piece.

    `prefixes` has a row for each beam, and `table` is `[vocabulary, piece width]`.
    """
    branches = {node: trie.branches(node) for node in {beam.node for beam in beams}}
    pieces = np.unique(np.concatenate([options for options, _ in branches.values()]))
    columns = {node: np.searchsorted(pieces, options) for node, (options, _) in branches.items()}
    legal = np.zeros((len(beams), len(pieces)), dtype=bool)
    for row, beam in enumerate(beams):
        legal[row, columns[beam.node]] = True
    logits = policy.logits(prefixes, torch.from_numpy(pieces).long().to(table.device), table)
    log_probs = piece_log_probs(logits, torch.from_numpy(legal).to(table.device)).cpu().numpy()
    offers = defaultdict(list)
    for row, beam in enumerate(beams):
        options, fences = branches[beam.node]
        scores = log_probs[row, columns[beam.node]]
        for index in np.argpartition(-scores, min(width, len(scores)) - 1)[:width]:
            node = Node(int(fences[index]), int(fences[index + 1]), beam.node.depth + 1)
            log_prob = beam.log_prob + float(scores[index])
            offers[beam.mention].append(
                _Beam(log_prob, beam.mention, node, row, int(options[index]))
            )
    return offers
