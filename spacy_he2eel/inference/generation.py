"""Candidates from the low-level policy itself, by beam search over the KB's names."""

from collections.abc import Sequence
from itertools import islice

import torch
from torch import Tensor

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.beam_search import search_names
from spacy_he2eel.agent.tokenizer import PieceTokenizer
from spacy_he2eel.candidates.alias import allowed, entities
from spacy_he2eel.candidates.lookup import Candidate, Subtask
from spacy_he2eel.episode.text import Pieces
from spacy_he2eel.episode.trie import NameTrie
from spacy_he2eel.kb.store import Store

_MAX_NAMESAKES = 10


@torch.no_grad()
def add_generated(
    agent: Agent,
    spans: Tensor,
    subtasks: Sequence[Subtask],
    found: Sequence[list[Candidate]],
    rows: Sequence[int],
) -> list[list[Candidate]]:
    """To these rows of `found`, where the KB can list its names."""
    candidates, by_store = list(found), dict[Store, list[int]]()
    for row in rows:  # A training batch may span several KBs.
        if (store := subtasks[row].context.lookup.store) is not None:
            by_store.setdefault(store, []).append(row)
    table, width = agent.encoder.piece_table, agent.architecture.beam_width
    for store, its_rows in by_store.items():
        trie = name_trie(store, agent.tokenizer)
        mentions = agent.tokenizer.names([subtasks[row].surface for row in its_rows])
        roots = agent.name_policy.begin(spans[its_rows], mentions)
        results = search_names(agent.name_policy, roots, trie, table, width=width)
        for row, nodes in zip(its_rows, results, strict=True):
            known = {candidate.entity.id for candidate in found[row]}
            ids = [i for node in nodes for i in trie.ids(node, _MAX_NAMESAKES) if i not in known]
            named = entities(lookup := subtasks[row].context.lookup, ids)
            generated = [Candidate(named[id], "generation") for id in ids]
            candidates[row] = found[row] + allowed(lookup, subtasks[row].bounds, generated)
    return candidates


def name_trie(store: Store, tokenizer: PieceTokenizer) -> NameTrie:
    """Built when first needed, and after each change."""

    def build(_: object) -> dict[PieceTokenizer, NameTrie]:
        rows, names = store.names(), list[tuple[Pieces, str]]()
        while batch := list(islice(rows, 20_000)):
            ids, strings = zip(*batch, strict=True)
            names += zip(tokenizer.names(strings), ids, strict=True)
        return {tokenizer: NameTrie(names)}

    with store.lock:
        trie = store.cached("trie", [tokenizer], build, 2)[tokenizer]
    assert trie is not None
    return trie
