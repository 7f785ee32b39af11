"""The items of a Wikidata JSON dump, one at a time, in one language."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import SURROGATE, place, read_lines
from spacy_he2eel.formats.wiki.dumps import DamagedDump

_EVERY_LANGUAGE = "mul"
_INSTANCE_OF = "P31"
# "Sitelink to redirect" and "intentional sitelink to redirect".
_REDIRECT_BADGES = {"Q70893996", "Q70894304"}
_EXPECTED = "Give a Wikidata JSON dump, with one entity a line, such as latest-all.json.bz2."


class Item(NamedTuple):
    """`classes` are the QIDs of its P31 values. `title` is its page on the chosen wiki, or ""."""

    qid: str
    label: str
    aliases: list[str]
    description: str
    classes: list[str]
    title: str
    title_is_redirect: bool


def read_items(path: Path, *, lang: str, site: str) -> Iterator[Item]:
    """Yield a dump's items, with their names in `lang` and their pages on `site`.

    Properties and lexemes are passed over.
    """
    languages = list(dict.fromkeys((lang, lang.partition("-")[0], _EVERY_LANGUAGE)))
    for number, entity in _read_entities(path):
        try:
            if entity["type"] == "item":
                yield _item(entity, languages, site)
        except (KeyError, TypeError, AttributeError) as error:
            raise He2eelError(
                f"{place(path, number)}: not a Wikidata entity ({error!r}). {_EXPECTED}"
            ) from error


def _read_entities(path: Path) -> Iterator[tuple[int, Any]]:
    """A dump is an array with an entity on each line. Filters often drop the brackets."""
    is_open, number = False, 0
    try:
        for number, raw_line in enumerate(read_lines(path), 1):
            line = raw_line.strip()
            if line in ("[", "]"):
                is_open = line == "["
            elif line:
                yield number, json.loads(line.removesuffix(","))
    except json.JSONDecodeError as error:
        problem = f"{place(path, number)}: not JSON ({error.msg})"
        if number == 1 or line == "{":
            raise He2eelError(f"{problem}. {_EXPECTED}") from error
        raise DamagedDump(path, problem) from error
    except RecursionError:
        raise DamagedDump(path, f"{place(path, number)}: the JSON is nested too deeply") from None
    except He2eelError as error:
        raise DamagedDump(path, str(error)) from error
    except ValueError:
        raise DamagedDump(path, f"{place(path, number)}: a number has too many digits") from None
    if is_open:
        raise DamagedDump(path, f"{path} ends at line {number}, before its closing bracket")


def _item(entity: dict[str, Any], languages: list[str], site: str) -> Item:
    # An empty map is written as [].
    labels, aliases, descriptions, claims, sitelinks = (
        entity.get(key) or {}
        for key in ("labels", "aliases", "descriptions", "claims", "sitelinks")
    )
    names = [_text(labels[code]["value"]) for code in languages if code in labels]
    others = [_text(alias["value"]) for code in languages for alias in aliases.get(code, ())]
    described = (_text(descriptions[code]["value"]) for code in languages if code in descriptions)
    statements = sorted(claims.get(_INSTANCE_OF, ()), key=lambda s: s.get("rank") != "preferred")
    values = [
        statement["mainsnak"]["datavalue"]["value"]
        for statement in statements
        if statement.get("rank") != "deprecated" and "datavalue" in statement["mainsnak"]
    ]
    sitelink = sitelinks.get(site, {})
    return Item(
        _text(entity["id"]),
        names[0] if names else "",
        [*names[1:], *others],
        next(described, ""),
        [value.get("id") or f"Q{value['numeric-id']}" for value in values],
        _text(sitelink.get("title", "")),
        not _REDIRECT_BADGES.isdisjoint(sitelink.get("badges", ())),
    )


def _text(value: str) -> str:
    """JSON can hold half of a character, and SQLite cannot."""
    return SURROGATE.sub("", value).strip()
