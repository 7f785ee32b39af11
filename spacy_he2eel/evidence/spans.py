"""What the KB says of each span, for the high-level policy. It informs, and never forbids."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.candidates.matching import matches
from spacy_he2eel.candidates.proposals import find_resembling, resembling
from spacy_he2eel.candidates.scope import runs_of_one_table
from spacy_he2eel.episode.text import Window
from spacy_he2eel.episode.vectors import Vectors
from spacy_he2eel.evidence.grid import Grid
from spacy_he2eel.evidence.span_words import WordEvidence, WordsInTableEvidence, by_own_words
from spacy_he2eel.kb.arrays import Array, greatest, grouped, places_of
from spacy_he2eel.kb.hashes import hash_strings, joined_hashes, mixed
from spacy_he2eel.kb.keys import can_name, key_of
from spacy_he2eel.kb.word_index import holds_terms

_WHOLE = 0.9


class AliasEvidence(NamedTuple):
    """`[words, lengths]` each. All zeros where the KB cannot be asked."""

    asked: Array
    kb_has_priors: Array
    kb_size: Array
    is_alias: Array
    is_exact_alias: Array
    log_count: Array
    log_corpus_count: Array
    in_corpus: Array
    has_prior: Array
    has_exact_prior: Array
    inside_longer_alias: Array


class ResemblanceEvidence(NamedTuple):
    """Likewise: how the words match an alias's, in any order or form. It needs the word index."""

    is_partial_match: Array
    is_whole_match: Array  # An alias counts too, unless it is one word in lower case.
    is_whole_name_word: Array  # A whole match of one word, in a table of names.
    is_whole_term_word: Array
    match_cosine: Array
    cosine_around: Array  # The best of a longer span that holds it.
    table_holds_terms: Array


class NameEvidence(NamedTuple):
    """Likewise: whether the span is an entity's own name, letter for letter."""

    is_own_name: Array
    inside_own_name: Array


FEATURES = (
    *AliasEvidence._fields,
    *ResemblanceEvidence._fields,
    *NameEvidence._fields,
    *WordEvidence._fields,
    *WordsInTableEvidence._fields,
)


def span_evidence(
    windows: Sequence[tuple[Lookup, Window]], max_words: int, features: Sequence[str]
) -> Vectors:
    """As `find_span_evidence`, in one `[windows, start word, length - 1, features]` with zeros."""
    found = find_span_evidence(windows, max_words, features)
    evidence = np.zeros((len(windows), max(map(len, found)), max_words, len(features)), np.float32)
    for padded, own in zip(evidence, found, strict=True):
        padded[: len(own)] = own
    return evidence


def find_span_evidence(
    windows: Sequence[tuple[Lookup, Window]], max_words: int, features: Sequence[str]
) -> list[Vectors]:
    """Looks up every span of some windows. Their documents keep the answers.

    Args:
        windows: Each with its document's view of the KB.
        max_words: The length of the longest span.
        features: Names among `FEATURES`.

    Returns:
        For each window, `[start word, length - 1, features]`.
    """
    places, kind = {name: place for place, name in enumerate(features)}, " ".join(features)
    keyed = [(lookup, window, (window, lookup.has_priors, kind)) for lookup, window in windows]
    new = [(lookup, window, key) for lookup, window, key in keyed if key not in lookup.text_cache]
    for run in runs_of_one_table([lookup for lookup, *_ in new]):
        own = new[run.start : run.stop]
        words = Grid([(lookup, window) for lookup, window, _ in own], max_words)
        values = np.zeros((len(features), *words.shape), np.float32)
        for name, column in _columns(words).items():
            if name in places:
                values[places[name]] = column
        for (lookup, window, key), first in zip(own, words.firsts.tolist(), strict=True):
            part = values[:, first : first + len(window.words)]
            lookup.text_cache[key] = part.transpose(1, 2, 0).copy()
    return [lookup.text_cache[key] for lookup, _, key in keyed]


def _columns(words: Grid) -> dict[str, Array]:
    """`[words, lengths]` each, by name: the features that are not all zeros."""
    if not words.scope.settings.uses_aliases:
        return {}
    columns = {} if words.scope.store is None else _by_alias(words)._asdict()
    if words.scope.words is not None:
        is_alias = columns.get("is_alias", np.zeros(words.shape)) > 0
        columns |= _by_words(words, is_alias)._asdict()
    if words.scope.settings.reads_forms:
        for group in by_own_words(words):
            columns |= group._asdict()
        columns |= (
            _by_name(words, columns["is_exact_alias"])._asdict() if "asked" in columns else {}
        )
    return columns


def _by_alias(words: Grid) -> AliasEvidence:
    scope, table = words.scope, words.scope.own_table
    starts, extents, keys, ends_in_a_word = _spans_with_a_key(words)
    surfaces = words.surfaces(starts, extents)
    views = surfaces.documents if scope.withholding else np.zeros_like(starts)
    firsts, groups = grouped(mixed(keys, surfaces.strings.codes, views))
    surfaces = surfaces.take(firsts)

    # One total for each spelling, over its entities.
    owners, rows = table.rows_under(keys[firsts])
    aliases = table.aliases(rows)
    first_rows, spellings = grouped(mixed(aliases["hash"], owners))
    totals, owners = aliases.take(first_rows), owners[first_rows]
    for name in ("table_count", "corpus_count", "prior", "listed"):
        totals[name] = np.bincount(spellings, aliases[name], len(totals))
    stands = surfaces.strings.take(owners).map_with(table.spellings(rows[first_rows]), can_name)
    if scope.withholding:
        stands &= scope.withholding.hide_of_aliases(surfaces.documents[owners], totals, summed=True)
    is_exact = totals["hash"] == surfaces.hashes[owners]

    def of_keys(values: Array) -> Array:
        return np.bincount(owners, values * stands, len(firsts))[groups]

    # Keys ignore punctuation, so a trailing comma would otherwise match too.
    is_hit = (of_keys(is_exact) > 0) | (of_keys(stands) > 0) & ends_in_a_word

    def total(values: Array) -> Array:
        (found := np.zeros(words.shape))[starts, extents] = of_keys(values) * is_hit
        return found

    is_alias, corpus_counts = total(stands) > 0, total(totals["corpus_count"])
    return AliasEvidence(
        asked=np.ones(1),
        kb_has_priors=scope.has_priors[words.owners, None],
        kb_size=np.array([lookup.kb_size for lookup in scope.lookups])[words.owners, None],
        is_alias=is_alias,
        is_exact_alias=total(is_exact) > 0,
        log_count=np.log1p(total(totals["table_count"])) / 2,
        log_corpus_count=np.log1p(corpus_counts) / 2,
        in_corpus=corpus_counts > 0,
        has_prior=total(totals["prior"]) > 0,
        has_exact_prior=total(totals["prior"] * is_exact) > 0,
        inside_longer_alias=words.best_around(is_alias),
    )


def _by_name(words: Grid, is_exact_alias: Array) -> NameEvidence:
    """`is_exact_alias` is `[words, lengths]`."""
    (starts, extents), table = is_exact_alias.nonzero(), words.scope.own_table
    surfaces, is_name = words.surfaces(starts, extents), np.zeros(words.shape, bool)
    # Once for each spelling, since in a large table a word may be the alias of thousands.
    firsts, groups = grouped(surfaces.hashes)
    owners, rows = table.rows_under(surfaces.keys[firsts])
    numbers = table.aliases(rows)["number"]
    is_own = table.facts(numbers)["name_hash"] == surfaces.hashes[firsts][owners]
    spans, places = places_of(owners[is_own], groups)
    spans = spans[surfaces.allow(spans, numbers[is_own][places])]
    is_name[starts[spans], extents[spans]] = True
    return NameEvidence(is_name, words.best_around(is_name))


def _spans_with_a_key(words: Grid) -> tuple[Array, Array, Array, Array]:
    """The spans whose words' keys, joined, may be a key of the table.

    Returns:
        `[spans]` each: the start, the extent, the key's hash, and whether the last word has a key.
    """
    (n_words, max_words), own = words.shape, list(map(key_of, words.tokens.values))
    hashes = np.pad(hash_strings(own)[words.tokens.codes], (0, max_words))
    sizes = np.pad(np.array(list(map(len, own)))[words.tokens.codes], (0, max_words))
    places = np.arange(n_words)[:, None] + np.arange(max_words)
    keys = joined_hashes(hashes[places], sizes[places])
    is_span = (sizes[:n_words, None] > 0) & (np.arange(max_words) < words.room[:, None])
    starts, extents = (is_span & words.scope.own_table.may_have_key(keys)).nonzero()
    return starts, extents, keys[starts, extents], sizes[starts + extents] > 0


def _by_words(words: Grid, is_alias: Array) -> ResemblanceEvidence:
    """`is_alias` is `[words, lengths]`."""
    find_resembling((scope := words.scope).lookups)
    cosines = words.of_runs(list(map(resembling, scope.lookups)))
    starts, extents = cosines.nonzero()
    if scope.withholding:
        # The index has a training text's own mentions, which a new text's would not be among.
        surfaces = words.surfaces(starts, extents)
        is_own = scope.withholding.has_linked(surfaces.documents, surfaces.hashes)
        if len(rows := np.flatnonzero(is_own & ~is_alias[starts, extents])):
            others = matches(surfaces.take(rows))
            best = greatest(others["span"], others["closeness"], len(rows))
            cosines[starts[rows], extents[rows]] = best
    is_word, has_terms = np.arange(words.shape[1]) == 0, holds_terms(scope.words)
    is_lower_word = words.tokens.map(str.islower)[:, None] & is_word
    is_whole = is_alias & ~is_lower_word | (cosines >= _WHOLE)
    return ResemblanceEvidence(
        is_partial_match=(cosines > 0) & ~is_whole,
        is_whole_match=is_whole,
        is_whole_name_word=is_whole & is_word & (not has_terms),
        is_whole_term_word=is_whole & is_word & has_terms,
        match_cosine=cosines,
        cosine_around=words.best_around(cosines),
        table_holds_terms=np.array(has_terms),
    )
