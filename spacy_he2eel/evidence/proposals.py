"""Features of a span, whatever it may name, where the word index is used."""

from math import inf, log1p
from typing import NamedTuple

import numpy as np

from spacy_he2eel.candidates.context import Context
from spacy_he2eel.candidates.proposals import find_resembling, resembling
from spacy_he2eel.evidence.candidates import Candidates
from spacy_he2eel.evidence.tokens import Tokens, beside
from spacy_he2eel.evidence.wording import Wording
from spacy_he2eel.kb.arrays import Array, Bags, greatest, spread

_Others = tuple[Array, Array, Array]  # [spans] each: starts in rising order, ends and values.


class ProposalEvidence(NamedTuple):
    """`[spans]` each, or one number for all."""

    is_given: Array
    policy_logit: Array
    policy_chance: Array
    policy_around: Array  # The best chance of a longer span that holds it.
    policy_inside: Array
    policy_across: Array
    table_cosine: Array
    table_around: Array
    table_inside: Array
    table_across: Array
    exact_around: Array
    log_tokens: Array
    log_characters: Array
    is_lower: Array
    starts_with_capital: Array
    ends_capitalised: Array
    all_capitalised: Array
    has_digit: Array
    has_comma: Array
    ends_with_mark: Array
    opens_sentence: Array
    capital_before: Array
    capital_after: Array
    joined_before: Array
    joined_after: Array
    mark_before: Array
    mark_after: Array
    in_brackets: Array
    brackets_follow: Array
    capitals_nearby: Array
    text_is_lower: Array
    lower_elsewhere: Array
    after_a_capital_elsewhere: Array
    before_a_capital_elsewhere: Array
    log_repeats: Array
    first_word_length: Array  # Of its meaning.
    last_word_length: Array
    longest_meaning: Array
    pieces_a_token: Array
    log_piece_rank: Array
    commonest_in_table: Array
    rarest_in_table: Array
    heaviest_word: Array
    like_the_names: Array
    like_the_kinds: Array
    text_like_the_names: Array
    log_table_size: Array
    table_is_lower: Array
    table_is_sentence_case: Array
    table_is_upper: Array
    table_is_described: Array
    table_is_counted: Array
    log_table_aliases: Array
    log_table_words: Array


def of_proposals(batch: Candidates) -> ProposalEvidence:
    """Of the spans that overlap each, its shape and its neighbours', its words, and the table."""
    wording, in_document, logits = batch.once(Wording), batch.spans.documents, batch.spans.logits
    documents, lexicon, said, table = (
        wording.tokens,
        wording.lexicon,
        wording.said,
        wording.index.table,
    )
    tokens, starts, ends, forms = documents.flags, wording.starts, wording.ends, wording.span_forms
    capitals, opens = tokens.has_capital, documents.opens
    by_policy, by_table = batch.context.once(_proposed)
    *policy, _ = _overlapping(starts, ends, *by_policy)
    *cosines, own_cosines = _overlapping(starts, ends, *by_table)
    inside = Bags.of(spread(starts, ends - starts)[1], ends - starts)
    twins = documents.twins(in_document, starts, ends)
    lengths = lexicon.lengths[said.items].clip(max=2)
    shares = np.log1p(1000 * lexicon.frequencies[said.items] / (table.size + 20)) / 3
    follows_capital = np.roll(capitals, 1) & ~opens
    nearby = documents.in_passage(beside(starts, ends, 6), starts)

    def of_twins(flags: Array) -> Array:
        return twins.total(flags) / (twins.sizes + 0.5)

    return ProposalEvidence(
        is_given=logits == inf,
        policy_logit=np.where(logits == inf, 0, logits.clip(-14, 10) / 4),
        policy_chance=np.where(logits == inf, 0, _chance(logits)),
        policy_around=policy[0],
        policy_inside=policy[1],
        policy_across=policy[2],
        table_cosine=own_cosines,
        table_around=cosines[0],
        table_inside=cosines[1],
        table_across=cosines[2],
        exact_around=cosines[0] > 0.97,
        log_tokens=np.log1p(inside.sizes),
        log_characters=np.log1p(forms.characters) - 2,
        is_lower=forms.is_lower,
        starts_with_capital=capitals[starts],
        ends_capitalised=capitals[ends - 1],
        all_capitalised=inside.total(capitals[inside.items]) == inside.sizes,
        has_digit=forms.has_digit,
        has_comma=inside.best(tokens.is_comma[inside.items]),
        ends_with_mark=tokens.ends_with_mark[ends - 1],
        opens_sentence=opens[starts],
        capital_before=follows_capital[starts],
        capital_after=capitals[ends] & ~opens[ends],
        joined_before=documents.is_joined[starts] & tokens.is_joiner[starts - 1],
        joined_after=documents.is_joined[ends] & tokens.is_joiner[ends],
        mark_before=tokens.ends_with_mark[starts - 1],
        mark_after=tokens.starts_with_mark[ends],
        in_brackets=tokens.opens_brackets[starts - 1] & tokens.closes_brackets[ends],
        brackets_follow=tokens.opens_brackets[ends],
        capitals_nearby=(capitals[nearby] & tokens.is_alpha[nearby]).sum(1)
        / tokens.is_alpha[nearby].sum(1).clip(min=1),
        text_is_lower=documents.are_lower[in_document],
        lower_elsewhere=of_twins(tokens.is_lower[twins.items]),
        after_a_capital_elsewhere=of_twins(follows_capital[twins.items]),
        before_a_capital_elsewhere=of_twins(capitals[twins.items + inside.sizes[twins.owners]]),
        log_repeats=np.log1p(twins.sizes) / 2,
        first_word_length=said.first(lengths),
        last_word_length=said.last(lengths),
        longest_meaning=said.best(lengths),
        pieces_a_token=np.log1p(inside.total(documents.pieces[inside.items]) / inside.sizes),
        log_piece_rank=np.log1p(inside.best(documents.piece_ranks[inside.items]) / 2000) - 1,
        commonest_in_table=said.best(shares),
        rarest_in_table=(10 - said.best(10 - shares)) * (said.sizes > 0),
        heaviest_word=said.best(lexicon.weights[said.items]) / 8,
        like_the_names=4 * wording.meaning @ wording.centres[0],
        like_the_kinds=4 * wording.meaning @ wording.centres[1],
        text_like_the_names=4 * (documents.meaning @ wording.centres[0])[in_document],
        log_table_size=np.array(log1p(table.size) / 5 - 1.5),
        table_is_lower=np.array(table.lower_case),
        table_is_sentence_case=np.array(table.sentence_case),
        table_is_upper=np.array(table.upper_case),
        table_is_described=np.array(table.described),
        table_is_counted=np.array(table.counted),
        log_table_aliases=np.array(log1p(table.aliases) - 1),
        log_table_words=np.array(log1p(table.words) - 1),
    )


def _overlapping(starts: Array, ends: Array, firsts: Array, stops: Array, values: Array) -> Array:
    """`[4, spans]`: the best value of another span around, inside and across each, and its own.

    `starts` and `ends` are `[spans]`. The rest are the others', as `_Others`.
    """
    nearest = firsts.searchsorted(starts - (stops - firsts).max(initial=0), "right")
    own, other = spread(nearest, (firsts.searchsorted(ends) - nearest).clip(min=0))
    is_around = (firsts[other] <= starts[own]) & (ends[own] <= stops[other])
    is_inside = (starts[own] <= firsts[other]) & (stops[other] <= ends[own])
    kinds = np.array([2, 0, 1, 3])[is_around + 2 * is_inside]
    values = values[other] * (stops[other] > starts[own])
    return greatest(kinds * len(starts) + own, values, 4 * len(starts)).reshape(4, -1)


def _proposed(context: Context) -> tuple[_Others, _Others]:
    """The high-level policy's spans with their chances, and the table's with their cosines."""
    firsts, (owners, bounds, logits) = context.once(Tokens).firsts, context.proposals
    starts, ends = bounds.T + firsts[owners]
    order = starts.argsort(kind="stable")
    find_resembling(lookups := context.scope.lookups)
    runs = zip(firsts, map(resembling, lookups), strict=True)
    columns = zip(
        *((first + a, first + b, cosines) for first, (a, b, cosines) in runs), strict=True
    )
    run_starts, run_ends, cosines = map(np.concatenate, columns)
    return (starts[order], ends[order], _chance(logits[order])), (run_starts, run_ends, cosines)


def _chance(logits: Array) -> Array:
    """The sigmoid, in the shape of the logits."""
    return (1 + np.tanh(logits / 2)) / 2
