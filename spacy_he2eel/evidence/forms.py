"""What is compared of a string or an entity, worked out once for each and kept."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from spacy_he2eel.caching import kept_for_strings
from spacy_he2eel.candidates.lexicon import hash_of
from spacy_he2eel.candidates.lookup import Words
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.kb.keys import alias_key, initials_of, plain_words, term_of

_DESCRIPTION_WORDS = 30


class Form(NamedTuple):
    """Of a surface or an alias, or as arrays of many. Hashes stand for what need only be equal."""

    sorted_words: Any
    text: Any
    lower_case: Any
    key: Any
    first_word: Any
    words: Any
    terms: Any
    terms_in_order: Any
    numbers: Any
    characters: Any
    is_long_key: Any
    is_upper: Any
    is_lower: Any
    has_digit: Any
    ends_capitalised: Any


@kept_for_strings
def form_of(text: str) -> Form:
    """Of a surface or an alias."""
    plain, key, parts = plain_words(text), alias_key(text), text.split() or [""]
    terms = tuple(map(hash_of, plain))
    numbers = frozenset([hash_of(word) for word in plain if not term_of(word).isalpha()])
    equal = (text, text.lower(), key, parts[0], plain, frozenset(terms), terms, numbers)
    return Form._make(
        (
            " ".join(sorted(plain)),
            *map(hash, equal),
            *(len(text), len(key) > 1, text.isupper(), text.islower()),
            *(any(map(str.isdigit, plain)), parts[-1][:1].isupper()),
        )
    )


class Name(NamedTuple):
    """Likewise, of an entity's name."""

    text: Any
    key: Any
    base_key: Any
    initials: Any
    last_of_base: Any
    is_upper: Any


class About(NamedTuple):
    """An entity's name, types and description, in plain words."""

    name: Words
    described: Words  # All three.
    kind: Words  # The types, and the description's first words less its names.
    names: frozenset[int]  # The terms that have a capital, in the description or the name's tail.
    initials: str
    form: Name
    name_terms: tuple[int, ...]


def about(entity: Entity) -> About:
    """Its id and its counts play no part."""
    return _about_text(entity.name, entity.types, entity.description)


@kept_for_strings
def _about_text(name: str, types: tuple[str, ...], description: str) -> About:
    base, _, tail = name.replace(" (", ", ").partition(", ")
    described, kind, names = _described(types, description)
    plain, initials, key = plain_words(name), initials_of(name), alias_key(name)
    equal = map(hash, (name, key, alias_key(base) if tail else key, initials))
    form = Name._make([*equal, hash_of(("", *plain_words(base))[-1]), name.isupper()])
    names = names | _capitalised(tail.split()) if tail else names
    described, terms = tuple(dict.fromkeys(plain + described)), tuple(set(map(hash_of, plain)))
    return About(plain, described, kind, names, initials, form, terms)


@kept_for_strings
def _described(types: tuple[str, ...], description: str) -> tuple[Words, Words, frozenset[int]]:
    tokens = description.split()[:_DESCRIPTION_WORDS]
    words, names = plain_words(" ".join([*types, *tokens])), _capitalised(tokens)
    kind = tuple([word for word in words[: 6 + len(types)] if hash_of(word) not in names])
    return words, kind or words, names


def _capitalised(tokens: Iterable[str]) -> frozenset[int]:
    return frozenset([hash_of(w) for t in tokens if t[0].isupper() for w in plain_words(t)])
