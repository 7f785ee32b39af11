"""A text to its Doc, in a time that grows with its length.

spaCy's tokenizer reads a run of characters without white space again for each prefix or suffix that
it takes off, and for each colon that might belong to a URL. So it is given costly runs in parts.
Long rows of signs and blocks of Base64 name nothing, and become one token in place of thousands.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple, cast

import spacy
from spacy.attrs import NORM
from spacy.language import Language
from spacy.tokenizer import Tokenizer  # type: ignore[import-not-found]
from spacy.tokens import Doc

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.pauses import pause

# A rule across a page, for which spaCy would make a token of each sign.
_RULE_CHARS = 16
_RULE = re.compile(rf"(?<!\S)(?:[^\w\s]|_){{{_RULE_CHARS},255}}+(?!\S)")
# Any other run that is shorter is tokenized as it is.
_LONG_CHARS = 256
_LONG_RUN = re.compile(rf"\S{{{_LONG_CHARS},}}")
_LONG_RULE = re.compile(rf"(?:[^\w\s]|_){{{_LONG_CHARS},}}+")
_STRAY_SIGNS = 3
# Both are far above what a URL has.
_MAX_CHARS, _MAX_COLONS = 65_536, 1_000
_COLONS = re.compile(rf"(?:[^:]*+:){{{_MAX_COLONS}}}")
_FEW_AFFIXES, _AFFIX_CHARS = 32, 16
# In one line or many, and not within a URL.
_BASE64_LINE = r"[A-Za-z0-9+/]{60,}+"
_BASE64 = re.compile(
    rf"""(?:(?<![^\s"'>])|(?<=base64,)){_BASE64_LINE}(?:(?:\r?\n[ \t]*+|\\n){_BASE64_LINE})*+"""
)
_LEAST_BASE64_CHARS = 4_096
# The tokenizer holds the GIL, so a long text is parted too, where no special case could span.
_PASSAGE_CHARS = 2_000
_PASSAGE_START = re.compile(r"(?<=\n)\S|(?<=\s)\S{16}")


class _Part(NamedTuple):
    start: int
    end: int
    is_one_token: bool = False


def blank_pipeline(lang: str) -> Language:
    """`spacy.blank` for --lang. Raises He2eelError if spaCy cannot load that language."""
    try:
        return spacy.blank(lang)
    except ImportError as error:
        raise He2eelError(f"--lang {lang}: {error}") from error


def make_doc(nlp: Language, text: str) -> Doc:
    """As `nlp.make_doc`, whose tokens it gives everywhere but in a costly run."""
    tokenizer = nlp.tokenizer
    # Another tokenizer has other costs, and may need to see the whole text.
    is_spacys = isinstance(tokenizer, Tokenizer) and type(tokenizer).__call__ is Tokenizer.__call__
    if not is_spacys or not _RULE_CHARS <= len(text) <= nlp.max_length:
        return nlp.make_doc(text)
    cuts, token_starts = {0, len(text)}, set[int]()
    for start, end, is_one_token in _parts(text, tokenizer):
        if is_one_token:
            token_starts.add(start)
        # The space after a token is that token's.
        cuts.update(cut + text.startswith(" ", cut) for cut in (start, end) if cut)
    docs = []
    for start, end in pairwise(sorted(cuts)):
        pause()
        part = text[start:end]
        docs.append(_one_token(nlp, part) if start in token_starts else nlp.make_doc(part))
    if len(docs) == 1:
        return docs[0]
    # With every attribute, each part would start a sentence.
    return cast(Any, Doc).from_docs(docs, ensure_whitespace=False, attrs=[NORM], exclude=["tensor"])


def _one_token(nlp: Language, text: str) -> Doc:
    return Doc(nlp.vocab, words=[text.removesuffix(" ")], spaces=[text.endswith(" ")])


def _parts(text: str, tokenizer: Tokenizer) -> Iterator[_Part]:
    """Those that are set apart. What lies between them is tokenized as it is."""
    start = 0
    for block in filter(_is_base64, _BASE64.finditer(text)):
        yield from _parts_of_text(text, start, block.start(), tokenizer)
        yield _Part(block.start(), start := block.end(), is_one_token=True)
    yield from _parts_of_text(text, start, len(text), tokenizer)


def _is_base64(block: re.Match[str]) -> bool:
    """Names between slashes have fewer capitals, or more slashes."""
    if len(chars := block[0]) < _LEAST_BASE64_CHARS:
        return False
    n_capitals, n_signs = sum(map(str.isupper, chars)), chars.count("/") + chars.count("+")
    return 0.3 < n_capitals / len(chars) < 0.9 and n_signs / len(chars) < 0.06


def _parts_of_text(text: str, start: int, end: int, tokenizer: Tokenizer) -> Iterator[_Part]:
    for rule in _RULE.finditer(text, start, end):
        yield _Part(*rule.span(), is_one_token=True)
    for run in _LONG_RUN.finditer(text, start, end):
        for stretch in _stretches(text, *run.span()):
            pause()
            yield from _parts_of_stretch(text, *stretch, tokenizer)
    while found := _PASSAGE_START.search(text, start + _PASSAGE_CHARS, end):
        yield _Part(start, start := found.start())


def _stretches(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Each ends with a separator if it can, so that no name is cut in two."""
    while start < end:
        stop = min(start + _MAX_CHARS, end)
        if colons := _COLONS.match(text, start, stop):
            stop = colons.end()
        elif stop < end:
            stop = max(text.rfind(sign, stop - _LONG_CHARS, stop) for sign in ',;:"。') + 1 or stop
        yield start, stop
        start = stop


def _parts_of_stretch(text: str, start: int, end: int, tokenizer: Tokenizer) -> Iterator[_Part]:
    for rule in _LONG_RULE.finditer(text, start, end):
        # The full stop of "Inc.", or the bracket before a name, is no part of it.
        strays = "".join(sign for sign, n in Counter(rule[0]).items() if n <= _STRAY_SIGNS)
        if signs := rule[0].strip(strays):
            first = rule.end() - len(rule[0].lstrip(strays))
            yield from _without_affixes(text, start, first, tokenizer)
            yield _Part(first, start := first + len(signs), is_one_token=True)
    yield from _without_affixes(text, start, end, tokenizer)


def _without_affixes(text: str, start: int, end: int, tokenizer: Tokenizer) -> Iterator[_Part]:
    """Many prefixes or suffixes are parted from what they enclose."""
    first, last, n_prefixes, n_suffixes = start, end, 0, 0
    while size := tokenizer.find_prefix(text[first : min(first + _AFFIX_CHARS, end)]):
        first, n_prefixes = first + size, n_prefixes + 1
    while size := tokenizer.find_suffix(text[max(last - _AFFIX_CHARS, first) : last]):
        last, n_suffixes = last - size, n_suffixes + 1
    if n_prefixes > _FEW_AFFIXES:
        yield _Part(start, first, is_one_token=first - start >= _LONG_CHARS)
        start = first
    if n_suffixes > _FEW_AFFIXES:
        yield _Part(last, end, is_one_token=end - last >= _LONG_CHARS)
        end = last
    yield _Part(start, end)
