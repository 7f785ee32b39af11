"""Candidates from the name generator, by beam search over the KB's names."""

from itertools import islice

import numpy as np
import torch
from torch import Tensor

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.beam_search import search_names
from spacy_he2eel.agent.tokenizer import PieceTokenizer
from spacy_he2eel.candidates.batch import Outcomes
from spacy_he2eel.episode.text import Pieces
from spacy_he2eel.episode.trie import NameTrie
from spacy_he2eel.kb.store import Store

_MAX_NAMESAKES = 10


@torch.no_grad()
def with_generated(agent: Agent, vectors: Tensor, outcomes: Outcomes) -> Outcomes:
    """`outcomes` with the entities that the name generator finds by beam search.

    It searches only for spans that match no alias, and whose KB has no entity vectors in use. That
    takes a name generator, and a KB that lists its names. `vectors` are `[spans, span width]`.
    """
    spans, generator = outcomes.spans, agent.low_level.name_generator
    if generator is None or spans.has_vectors.all():
        return outcomes
    is_wanted, by_store = ~spans.has_vectors, dict[Store, list[int]]()
    is_wanted[outcomes.owners[outcomes.is_from("alias")]] = False
    for row in np.flatnonzero(is_wanted).tolist():  # A training batch may span several KBs.
        if (store := spans.documents[spans.owners[row]].lookup.store) is not None:
            by_store.setdefault(store, []).append(row)
    table, width = agent.encoder.piece_table, agent.architecture.beam_width
    surfaces, generated = spans.surfaces, dict[int, list[str]]()
    for store, rows in by_store.items():
        trie = name_trie(store, agent.tokenizer)
        roots = generator.begin(vectors[rows], agent.tokenizer.names([surfaces[r] for r in rows]))
        results = search_names(generator, roots, trie, table, width=width)
        for row, nodes in zip(rows, results, strict=True):
            generated[row] = [id for node in nodes for id in trie.ids(node, _MAX_NAMESAKES)]
    return outcomes.adding(generated)


def name_trie(store: Store, tokenizer: PieceTokenizer) -> NameTrie:
    """The KB's names as a trie of pieces, cached in the store until the KB changes."""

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
