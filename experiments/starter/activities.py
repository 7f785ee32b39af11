"""Tables of things that people do, and texts that say them in their own words."""

import tomllib
from pathlib import Path
from random import Random

import regex
from listing import Listed, Reading
from passages import Passage, Run
from phrases import SLOT

from spacy_he2eel.episode.entities import NIL

_WORDS = tomllib.loads(Path(__file__).with_name("activities.toml").read_text(encoding="utf-8"))


def activities(share: float, n_texts: int, rng: Random) -> Reading:
    """The table has a `share` of all the pairs of a verb and an object."""
    pairs = [(verbs, thing) for verbs in _WORDS["verbs"] for thing in _WORDS["objects"]]
    listed, is_capitalised = rng.sample(pairs, int(share * len(pairs))), rng.choice([0, 0, 1])
    rows = [_row(verbs, thing, rng) for verbs, thing in listed]
    rows = [row._replace(name=row.name.capitalize()) if is_capitalised else row for row in rows]

    def mention(slot: str) -> Run:
        if slot == "do" and rng.random() < 0.1:
            return Run(rng.choice(_WORDS["vague"]), NIL)
        pair = rng.choice(listed if rng.random() < 0.85 else pairs)
        (verb, noun, *others), thing = pair
        id, said = (
            f"{verb} {thing}" if pair in listed else NIL,
            rng.choice([verb, verb, verb, *others]),
        )
        thing = (
            f"{rng.choice(_WORDS['modifiers'])} {thing}"
            if slot != "noun" and rng.random() < 0.5
            else thing
        )
        forms = {
            "do": [f"{said} {thing}"],
            "doing": [f"{_gerund(said)} {thing}"] * 3 + [f"{noun} of {thing}"],
        }
        return Run(rng.choice(forms.get(slot, [f"{_singular(thing)} {noun}"])), id)

    def text() -> Passage:
        parts = SLOT.split(rng.choice(_WORDS["frames"]))
        return Passage([mention(p) if n % 2 else Run(p) for n, p in enumerate(parts)], True)

    return Reading("activities", rows, [text() for _ in range(n_texts)])


def _row(verbs: list[str], thing: str, rng: Random) -> Listed:
    verb, noun, *others = verbs
    names = [
        f"{verb} {thing}",
        f"{_singular(thing)} {noun}",
        *(f"{other} {thing}" for other in others),
    ]
    name, *aliases = [names[rng.random() < 0.25], *rng.sample(names, rng.choice([0, 0, 1, 2]))]
    return Listed(
        names[0],
        name,
        aliases,
        description=f"{others[0].capitalize()} {thing} as the work requires.",
    )


def _gerund(verb: str) -> str:
    return regex.sub(
        r"^(?:(run|plan|set|fit)|(\w+?)(?:(?<!e)e)?)\b",
        lambda v: f"{v[2] or v[1] + v[1][-1]}ing",
        verb,
    )


def _singular(thing: str) -> str:
    return regex.sub(r"(?<!s)s$", "", thing)
