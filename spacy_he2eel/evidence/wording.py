"""The words of a batch's spans, aliases and entities, where the word index is used."""

from typing import Any

import numpy as np

from spacy_he2eel.candidates.lexicon import Lexicon
from spacy_he2eel.episode.vectors import Vectors
from spacy_he2eel.evidence.candidates import Candidates
from spacy_he2eel.evidence.forms import Form, about, form_of
from spacy_he2eel.evidence.tokens import Tokens
from spacy_he2eel.kb.arrays import Array, Coded, as_rows, spread
from spacy_he2eel.kb.keys import plain_words, without_qualifier


class Wording:
    """What the groups that need the word index share. Phrases are bags of the lexicon's rows.

    Attributes:
        starts, ends: `[spans]`: places among the `tokens`.
        span_forms: `[spans]` each.
        said: `[spans]` phrases.
        meaning: `[spans, mention width]`, of length 1.
        aliases: `[candidates]`: the one that each was found by.
        mention_forms, alias_forms: `[candidates]` each.
        mentions, written: `[candidates]` phrases, of the span and of that alias.
        comparison: Of those two.
        cosines: `[candidates]`, likewise.
        abouts: `[candidates]`. Its values are the batch's distinct entities.
        names, described: `[entities]` phrases.
        kinds: `[entities, mention width]`, of length 1.
        centres: `[2, mention width]`: the mean of the table's names, and that of its kinds.
        own, rival: `[pairs]`: each candidate with each of its span's, itself too.
    """

    def __init__(self, batch: Candidates) -> None:
        assert batch.scope.words is not None
        self.index, self.tokens = batch.scope.words, batch.context.once(Tokens)
        spans, owners, (entities, of_entity) = batch.spans, batch.owners, batch.entities
        self.starts, self.ends = spans.surfaces.bounds.T + self.tokens.firsts[spans.documents]
        self.abouts = Coded(list(map(about, entities)), of_entity)

        surfaces, (found_by, codes) = (
            spans.surfaces.strings.used(),
            batch.scope.aliases(batch.found),
        )
        bare = [without_qualifier(entity.name) for entity in entities]
        # The first of those it was found by is "", for none.
        aliases = Coded(
            [*found_by, *bare], np.where(codes > 0, codes, len(found_by) + of_entity)
        ).used()
        self.aliases = aliases
        texts, codes = Coded.of([*surfaces.values, *aliases.values])
        of_span, of_alias = codes[surfaces.codes], codes[len(surfaces.values) + aliases.codes]
        forms = list(map(form_of, texts))
        table, sorted_words = (
            as_rows([form[1:] for form in forms], np.int64),
            [form[0] for form in forms],
        )
        self.span_forms, self.mention_forms, self.alias_forms = (
            Form(Coded(sorted_words, rows), *table[rows].T)
            for rows in (of_span, of_span[owners], of_alias)
        )
        known = (words for a in self.abouts.values for words in (a.name, a.described, a.kind))
        self.lexicon = lexicon = Lexicon(self.index, [*map(plain_words, texts), *known])
        self.said, self.written = lexicon.phrases.take(of_span), lexicon.phrases.take(of_alias)
        self.mentions = self.said.take(owners)
        self.meaning = self.said.direction(lexicon.meanings)
        self.comparison = lexicon.compare(self.mentions, self.written)
        self.cosines = np.sqrt(self.comparison.mention_covered * self.comparison.name_covered)
        self.names, self.described, kinds = (
            lexicon.phrases.take(len(texts) + 3 * np.arange(len(entities)) + part)
            for part in range(3)
        )
        self.kinds = kinds.direction(lexicon.meanings)
        self.centres = np.array([self.index.table.names, self.index.table.kinds], np.float32)
        self.own, self.rival = spread(batch.by_span.starts[owners], batch.by_span.sizes[owners])

    def by_entity(self, values: Any) -> Array:
        """`[candidates, ...]`, from `[entities, ...]`."""
        return np.asarray(values)[self.abouts.codes]


def dot(ours: Vectors, theirs: Vectors) -> Array:
    """`[rows]`: the products of two `[rows, width]`, row by row."""
    return np.einsum("ij,ij->i", ours, theirs)
