"""The terms of an OBO file, parsed by fastobo.

fastobo refuses a whole file for one odd cross-reference, as published ones have. So it is given a
term at a time, with only what we read. That never includes an import.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import OnBad, place, read_lines
from spacy_he2eel.formats.tables.terms import Term, short_id
from spacy_he2eel.limits import MAX_FIELD_CHARS

_Stanza = list[tuple[int, str]]

_PLAIN_TAGS = ("id", "name", "alt_id", "is_a", "is_obsolete", "replaced_by")
_SYNONYM_TAGS = ("synonym", "exact_synonym", "broad_synonym", "narrow_synonym", "related_synonym")
_QUOTED = re.compile(r'"([^"\\]|\\.)*+"')
# Those of a chemical's name, and not those that start a qualifier or a comment.
_BARE_MARKS = re.compile(r'(?<!\\)(\{(?![\w:-]+=")|(?<=\S)!)')


def read_obo(path: Path, on_bad: OnBad) -> dict[str, Term]:
    """The file's terms, by id. The error of each term that is not valid goes to `on_bad`.

    Raises:
        He2eelError: fastobo is not installed.
    """
    try:
        import fastobo  # type: ignore[import-untyped]
    except ImportError as error:
        raise He2eelError(
            f"{path}: OBO needs fastobo. Install spacy-he2eel with its `obo` extra."
        ) from error
    terms: dict[str, Term] = {}
    for stanza in _stanzas(path, on_bad):
        stanza.sort(key=lambda line: (line[1] != "[Term]", not line[1].startswith("id:")))
        try:
            [frame] = fastobo.loads("".join(f"{line}\n" for _, line in stanza), threads=1)
        except (SyntaxError, ValueError) as error:
            at = getattr(error, "lineno", None) or 1
            number, line = stanza[min(at, len(stanza)) - 1]
            has_id = any(line.startswith("id:") for _, line in stanza)
            problem = f"{line[:100]!r} is not valid OBO" if has_id else "the term has no id"
            on_bad(He2eelError(f"{place(path, number)}: {problem}"))
        else:
            id = _id(frame.id)
            _fill(terms.setdefault(id, Term(stanza[0][0], id)), frame)
    return terms


def _stanzas(path: Path, on_bad: OnBad) -> Iterator[_Stanza]:
    stanza: _Stanza = []
    for number, line in enumerate(read_lines(path, on_bad), 1):
        if (line := line.strip()).startswith("["):
            if stanza:
                yield stanza
            stanza = [(number, "[Term]")] if line.lower().startswith("[term]") else []
        elif stanza and line and not line.startswith("!"):
            tag, colon, value = map(str.strip, line.partition(":"))
            if not colon:
                on_bad(He2eelError(f"{place(path, number)}: {line[:100]!r} is no tag and value"))
            elif clause := _clause(tag, value):
                if len(clause) > MAX_FIELD_CHARS:
                    problem = f"the {tag} is over the limit of {MAX_FIELD_CHARS:,} characters"
                    on_bad(He2eelError(f"{place(path, number)}: {problem}"))
                else:
                    stanza.append((number, clause))
    if stanza:
        yield stanza


def _clause(tag: str, value: str) -> str | None:
    if tag == "name":
        value = _BARE_MARKS.sub(r"\\\1", value)
    if tag in _PLAIN_TAGS:
        return f"{tag}: {value}" if value else None
    if tag != "def" and tag not in _SYNONYM_TAGS:
        return None
    if not (quoted := _QUOTED.match(value)):
        return f"{tag}: {value}"
    return f"def: {quoted[0]} []" if tag == "def" else f"synonym: {quoted[0]} EXACT []"


def _fill(term: Term, frame: Any) -> None:
    """A term may be spread over several stanzas."""
    for clause in frame:
        match clause.raw_tag():
            case "name" if not term.name:
                term.name = clause.name
            case "name":
                term.synonyms.append(clause.name)
            case "synonym":
                term.synonyms.append(clause.synonym.desc)
            case "def":
                term.definition = term.definition or clause.definition
            case "alt_id":
                term.alt_ids.append(_id(clause.alt_id))
            case "is_a":
                term.parents.append(_id(clause.term))
            case "replaced_by":
                term.replaced_by.append(_id(clause.term))
            case "is_obsolete":
                term.is_obsolete = clause.obsolete


def _id(ident: Any) -> str:
    return f"{ident.prefix}:{ident.local}" if hasattr(ident, "prefix") else short_id(str(ident))
