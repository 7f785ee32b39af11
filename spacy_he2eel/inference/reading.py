"""The last step of a model with a reader: each close call is read with its best candidates."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice

import numpy as np

from spacy_he2eel.agent.architecture import Margins
from spacy_he2eel.agent.encoder import BATCH_PIECES
from spacy_he2eel.agent.reader import Reader
from spacy_he2eel.episode.close_call import REACH_CHARS, CloseCall, Written
from spacy_he2eel.episode.state import NIL_ENTITY, Link, Markup, State
from spacy_he2eel.inference.batching import batch_by_length, in_halves_if_need_be
from spacy_he2eel.kb.arrays import Array
from spacy_he2eel.pauses import pause

_CALLS_AT_ONCE = 2_000


def close_calls(before: State, state: State, margins: Margins) -> Iterator[tuple[Link, CloseCall]]:
    """The links made since `before` that have a rival, each among the links that have none."""
    text = state.text
    rivals = {
        x.bounds: _read_candidates(x, margins) if before.is_open(x.bounds) else 0
        for x in state.links.values()
    }
    written = [
        Written(text.end_chars[x.bounds.end_word - 1], x.entity.name)
        for x in state.entity_links
        if rivals[x.bounds] < 2 and x.entity.name.casefold() != text.surface(*x.bounds).casefold()
    ]
    for link in state.links.values():
        if (count := rivals[link.bounds]) > 1:
            passage, mention = (
                range(text.start_chars[words[0]], text.end_chars[words[-1]])
                for words in (text.passage_at(link.bounds.start_word), link.bounds.words)
            )
            ends = mention.start - REACH_CHARS, mention.stop + REACH_CHARS
            near = written[slice(*(bisect_left(written, (end,)) for end in ends))]
            candidates = [entity for entity, _ in link.ranking[:count]]
            yield link, CloseCall.at(text.chars, passage, mention, near, candidates)


def _read_candidates(link: Link, margins: Margins) -> int:
    if (total := sum([score for _, score in link.ranking])) < margins.least_score:
        return 0
    return sum(
        score >= margins.least_read * total for _, score in link.ranking[: margins.most_read]
    )


def readings_of(reader: Reader, calls: Sequence[CloseCall]) -> Iterator[Array]:
    """Yield the reader's logits, `[candidates]`, for each call."""

    def read(markups: Sequence[Markup], rows: Sequence[int]) -> list[float]:
        return reader([markups[row] for row in rows]).tolist()

    for first in range(0, len(calls), _CALLS_AT_ONCE):
        by_call = list(map(reader.write_in, calls[first : first + _CALLS_AT_ONCE]))
        markups = list(chain.from_iterable(by_call))
        logits, lengths = np.zeros(len(markups)), [len(markup.pieces) for markup in markups]
        for batch in batch_by_length(lengths, BATCH_PIECES[reader.encoder.device.type]):
            pause()
            logits[batch] = in_halves_if_need_be(partial(read, markups), batch)
        yield from np.split(logits, np.cumsum(list(map(len, by_call)))[:-1])


def after_reading(
    reader: Reader, starts: Sequence[State], states: Sequence[State], margins: Margins
) -> list[State]:
    """The `states`, with the close calls that they have made since `starts` decided anew."""
    by_text = [list(close_calls(*pair, margins)) for pair in zip(starts, states, strict=True)]
    readings = readings_of(reader, [call for own in by_text for _, call in own])
    weights, results = reader.weights.tolist(), []
    for state, own in zip(states, by_text, strict=True):
        pairs = zip(own, islice(readings, len(own)), strict=True)
        read = {link.bounds.start_word: _read(link, x, *weights) for (link, _), x in pairs}
        results.append(State(state.text, {**state.links, **read}, state.closed_words))
    return results


def _read(link: Link, readings: Array, own_weight: float, weight: float) -> Link:
    """The candidates that were read share out anew the score that they had together."""
    entities, scores = zip(*link.ranking[: len(readings)], strict=True)
    logits = own_weight * np.log(scores) + weight * readings
    odds = np.exp(logits - logits.max())
    shared = zip(entities, (sum(scores) * odds / odds.sum()).tolist(), strict=True)
    ranking = sorted([*shared, *link.ranking[len(readings) :]], key=lambda pair: -pair[1])
    entity, score = ranking[0] if ranking[0][1] >= link.nil_score else (NIL_ENTITY, link.nil_score)
    return link._replace(entity=entity, score=score, ranking=tuple(ranking))
