"""How a message speaks of an entity, of its match, and of what set it above another."""

from collections.abc import Callable, Iterable

from spacy_he2eel.candidates.found import Source
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.kb.keys import key_of, plain_words, term_of
from spacy_he2eel.kb.rules import as_written
from spacy_he2eel.pipeline.why.inquiry import Case

# A ground is named if it has this share of the greatest one's part, and this much of a logit.
_LEAST_SHARE, _LEAST_PART, _MOST_GROUNDS = 0.3, 0.1, 2
_MOST_WORDS, _WORDS_AROUND, _ORDINARY = 3, 200, 0.7
_HOW = {
    Source.WORDS: "resembles the alias {} of",
    Source.SPELLING: "is one letter off the alias {} of",
    Source.DOCUMENT: "repeats or shortens another mention of",
    Source.VECTOR: "matches no alias, but is near the entity vector of",
    Source.GENERATION: "matches no alias, but the model generated the name of",
}


def quoted(words: str) -> str:
    """In quotation marks, and on one line."""
    return f"“{' '.join(words.split())}”"


def listed(items: Iterable[str]) -> str:
    """As in "a, b and c"."""
    *most, last = items
    return f"{', '.join(most)} and {last}" if most else last


def named(entity: Entity) -> str:
    """With its id, which tells namesakes apart."""
    return entity.id if entity.name in ("", entity.id) else f"{entity.name} ({entity.id})"


def matching(case: Case, entity: Entity) -> str:
    """A clause that says how the words found this candidate."""
    alias, source = case.match_of(entity) or ("", Source.VECTOR)
    role = "the name" if alias == entity.name else "an alias"
    if as_written(alias) == as_written(case.words):
        how = f"is {role} of"
    elif alias and key_of(alias) == key_of(case.words):
        how = f"is another spelling of {quoted(alias)}, {role} of"
    else:
        how = _HOW.get(source, _HOW[Source.WORDS]).format(quoted(alias or entity.name))
    return f"{quoted(case.words)} {how} {named(entity)}"


def grounds(case: Case) -> str:
    """A sentence on what set the best candidate above the rival, if that could be measured."""
    best, rival, parts = case.best, case.rival, case.grounds()
    if not (best and rival and parts):
        return ""
    least = max(_LEAST_PART, _LEAST_SHARE * max(parts.values()))
    chief = [g for g in sorted(parts, key=lambda g: -parts[g])[:_MOST_GROUNDS] if parts[g] >= least]
    if not chief:
        return "Little in the text or the table tells the two apart."
    return f"What set it ahead: {'; '.join(_GROUNDS[g](case, best, rival) for g in chief)}."


def _name(case: Case, best: Entity, rival: Entity) -> str:
    ours, theirs = (m.alias if (m := case.match_of(e)) else "" for e in (best, rival))
    if ours != theirs:
        return (
            f"{quoted(ours or best.name)} fits the words better than {quoted(theirs or rival.name)}"
        )
    return "its name fits the words better"


def _description(case: Case, best: Entity, rival: Entity) -> str:
    text, (start, end) = case.lookup.text, case.bounds
    telling = terms_of(_about(best)) - terms_of(_about(rival)) - terms_of(case.words)
    near = range(max(start - _WORDS_AROUND, 0), min(end + _WORDS_AROUND, len(text)))
    words = dict.fromkeys(
        text.words[n]
        for n in sorted(near, key=lambda n: abs(n - start))
        if text.commonness[n] < _ORDINARY and terms_of(text.words[n]) & telling
    )
    if not words:
        return "its row suits the text better"
    return f"the text has {listed(map(quoted, list(words)[:_MOST_WORDS]))}, as its row has"


def _count(case: Case, best: Entity, rival: Entity) -> str:
    for ours, theirs in ((best.count, rival.count), (best.commonness, rival.commonness)):
        if ours > theirs:
            return f"its count is {ours:,.10g}, against {theirs:,.10g}"
    return "the counts and priors of its aliases"


def _mentions(case: Case, best: Entity, rival: Entity) -> str:
    state, start = case.layer.episode.state, case.bounds.start_word
    telling = terms_of(_about(best)) - terms_of(_about(rival))
    near = range(start - _WORDS_AROUND, start + _WORDS_AROUND)
    for link in filter(None, map(state.links.get, sorted(near, key=lambda n: abs(n - start)))):
        words, entity = state.text.surface(*link.bounds), case.shown(link).entity
        if entity.name and key_of(words) != key_of(case.words):
            if entity.id == best.id:
                return f"{quoted(words)} is linked to it too"
            if frozenset() < terms_of(entity.name) <= telling:
                return f"{quoted(words)} is linked to {named(entity)}, which its row names"
    return "the text's other mentions"


def _about(entity: Entity) -> str:
    return " ".join((entity.name, *entity.types, entity.description))


def terms_of(text: str) -> frozenset[str]:
    """Its words, as the word index compares them."""
    return frozenset(map(term_of, plain_words(text)))


_GROUNDS: dict[str, Callable[[Case, Entity, Entity], str]] = {
    "name": _name,
    "description": _description,
    "count": _count,
    "mentions": _mentions,
    "prominence": lambda *_: "the table says more of it, in aliases or in other rows",
    "vector": lambda *_: "its entity vector is nearer to the words and their context",
    "reading": lambda *_: "it reads better when it is written into the text",
}
