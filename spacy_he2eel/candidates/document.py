"""What the same words, or a fuller form of them, mean elsewhere in the document."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, islice

from spacy_he2eel.candidates.alias import allowed, types_at
from spacy_he2eel.candidates.lookup import Candidate, Context, Lookup, Subtask, Words
from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.state import State
from spacy_he2eel.episode.text import Bounds, Text
from spacy_he2eel.episode.vectors import Vectors
from spacy_he2eel.kb.keys import words_of
from spacy_he2eel.pauses import pause

ORDER = 30
_MAX_FULLER_FORMS, _INHERITED_PER_FORM = 4, 2


def find(subtask: Subtask, found: list[Candidate], query: Vectors | None) -> list[Candidate]:
    context = subtask.context
    if not context.lookup.uses_aliases:
        return found
    by_id = {candidate.entity.id: candidate for candidate in found}
    matches = {candidate.entity.id: candidate for candidate in subtask.matches}
    for form in (subtask.words, *subtask.fuller_forms):
        entities = [context.linked[id] for id in context.links.get(form, ()) if id != NIL]
        if form != subtask.words:
            entities += [match.entity for match in context.matches[form][:_INHERITED_PER_FORM]]
        for entity in entities:
            by_id[entity.id] = matches.get(entity.id) or Candidate(entity, "document")
    return list(by_id.values())


def in_context(
    lookup: Lookup,
    state: State,
    mentions: Sequence[Bounds],
    spans: Sequence[Bounds],
    proposals: Mapping[Bounds, float] | None = None,
) -> list[Subtask]:
    """A subtask for each span. `mentions` are those that the document holds besides its links."""
    text, links = state.text, defaultdict[Words, Counter[str]](Counter)
    for link in state.links.values():
        links[words_of(text.surface(*link.bounds))][link.entity.id] += 1
    linked = {link.entity.id: link.entity for link in state.links.values()}
    linked.pop(NIL, None)
    mentions = sorted([*mentions, *(link.bounds for link in state.links.values())])
    matches, containing = dict[Words, list[Candidate]](), defaultdict[str, list[Words]](list)
    for bounds in mentions:
        if (words := words_of(text.surface(*bounds))) not in matches:
            matches[words] = matches_of(lookup, bounds)
            for word in set(words):
                containing[word].append(words)
    definitions = _definitions(text, mentions)
    context = Context(lookup, state, matches, definitions, dict(links), linked, proposals or {})
    subtasks, forms = [], dict[Words, list[Words]]()
    for bounds in spans:
        if (words := words_of(surface := text.surface(*bounds))) not in forms:
            forms[words] = _fuller_forms(words, definitions, containing)
        own = matches_of(lookup, bounds)
        subtasks.append(Subtask(context, bounds, surface, words, forms[words], own))
    return subtasks


def prepare_matches(spans: Iterable[tuple[Lookup, Bounds]]) -> None:
    """So that `matches_of` finds its answers ready."""
    for _, group in groupby(spans, key=lambda span: id(span[0].words)):
        lookups, surfaces = zip(*((x, x.text.surface(*bounds)) for x, bounds in group), strict=True)
        for source in lookups[0].sources:
            if hasattr(source, "prepare"):
                source.prepare(lookups[0], dict.fromkeys(surfaces))


def matches_of(lookup: Lookup, bounds: Bounds) -> list[Candidate]:
    """What the sources find for these words alone."""
    # Another's KB is given the Span, and may answer by its context.
    said = bounds if lookup.offers else lookup.text.surface(*bounds)
    key = (said, lookup.has_priors, lookup.vectors is None, types_at(lookup, bounds))
    if key not in lookup.cache:
        pause()
        found: list[Candidate] = []
        for source in lookup.sources:
            if hasattr(source, "match"):
                found = allowed(lookup, bounds, source.match(lookup, bounds, found))
        lookup.cache[key] = found
    return lookup.cache[key]


def _definitions(text: Text, mentions: Sequence[Bounds]) -> dict[Words, Words]:
    by_end = {bounds.end_word: bounds for bounds in reversed(mentions)}  # The longest.
    definitions: dict[Words, Words] = {}
    for bounds in mentions:
        before, surface = bounds.start_word - 1, text.surface(*bounds)
        # Its capitals tell "Norvik Air (NVA)" from "Ada Lund (Norway)".
        if (
            before in by_end
            and text.surface(before, before + 1) == "("
            and 2 * sum(map(str.isupper, surface)) >= sum(map(str.isalpha, surface))
        ):
            definitions.setdefault(words_of(surface), words_of(text.surface(*by_end[before])))
    return definitions


def _fuller_forms(
    words: Words, definitions: Mapping[Words, Words], containing: Mapping[str, list[Words]]
) -> list[Words]:
    rarest = min((containing.get(word, []) for word in words), key=len, default=[])
    longer = (form for form in rarest if form != words and set(words) <= set(form))
    defined = [definitions[words]] if words in definitions else []
    return [*defined, *islice(longer, _MAX_FULLER_FORMS)]
