"""A wiki's rules for titles: namespaces, casing, and the marks of a disambiguation page."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

import regex

from spacy_he2eel.episode.entities import NIL

MEDIA, ARTICLE, FILE, TEMPLATE, CATEGORY = -2, 0, 6, 10, 14
# MediaWiki takes these in every language, and a dump lists only the local names.
_CANONICAL_NAMESPACES = {
    "media": MEDIA,
    "special": -1,
    "talk": 1,
    "user": 2,
    "user talk": 3,
    "project": 4,
    "file": FILE,
    "image": FILE,
    "template": TEMPLATE,
    "help": 12,
    "category": CATEGORY,
}
# The templates and the qualifiers of disambiguation pages. In lower case; "" is for every language.
# They differ: "{{значения}}" is a note on an ordinary page, and "(DAB)" a kind of radio.
_DISAMBIGUATION_NAMES = {
    "": ("disambiguation|disambig", "disambiguation|disambig"),
    "de": ("begriffsklärung", "begriffsklärung"),
    "en": ("dab|disamb|geodis|hndis|numberdis", "disambiguation"),
    "es": ("desambiguación", "desambiguación"),
    "fa": ("ابهام\u200cزدایی", "ابهام\u200cزدایی"),
    "fr": ("homonymie", "homonymie"),
    "it": ("disambigua", "disambigua"),
    "ja": ("aimai|曖昧さ回避", "曖昧さ回避"),
    "nl": ("dp|doorverwijspagina", "doorverwijspagina"),
    "pl": ("ujednoznacznienie", "ujednoznacznienie"),
    "pt": ("desambiguação", "desambiguação"),
    "ru": ("неоднозначность", "значения"),
    "sv": ("förgrening", "olika betydelser"),
    "zh": ("消歧义|消歧義", "消歧义|消歧義"),
}
# Most titles, which need none of the work below.
_PLAIN = re.compile(r"(?!.{256})[A-Za-z0-9(),.'-]++(?: [A-Za-z0-9(),.'-]++)*+")
_SPACES = regex.compile(r"[\s_]+")
_DIRECTION_MARKS = regex.compile("[\u200e\u200f\u202a-\u202e]")
_ILLEGAL = regex.compile(r"[<>\[\]{}|\p{Cc}\p{Cs}\ufffd]|^\.{0,2}/")
_QUALIFIED = regex.compile(r"(.+) \(([^()]+)\)")
_MAX_TITLE_BYTES = 255


class DisambiguationNames(NamedTuple):
    """What marks a disambiguation page, in lower case."""

    templates: set[str]
    qualifiers: set[str]


class Site(NamedTuple):
    """`namespaces` maps lower-case names to numbers."""

    language: str
    namespaces: dict[str, int]
    case_sensitive: list[int]
    url_template: str | None = None

    def parse_title(self, text: str, default: int = ARTICLE) -> tuple[int, str]:
        """The namespace, and the title in it as the wiki stores it: "" if there can be none."""
        if _PLAIN.fullmatch(text):
            is_kept = default in self.case_sensitive
            return default, text if is_kept else text[0].upper() + text[1:]
        text = _DIRECTION_MARKS.sub("", unquote(text).partition("#")[0])
        title = _SPACES.sub(" ", unicodedata.normalize("NFC", text)).strip()
        if title.startswith(":"):
            title, default = title[1:].lstrip(), ARTICLE
        prefix, colon, rest = title.partition(":")
        prefix = prefix.rstrip().lower()
        namespace = self.namespaces.get(prefix, _CANONICAL_NAMESPACES.get(prefix))
        if colon and namespace is not None:
            title = rest.lstrip()
        else:
            namespace = default
        if _ILLEGAL.search(title) or len(title.encode()) > _MAX_TITLE_BYTES:
            return namespace, ""
        # Title case leaves Georgian alone, as the wiki does; "ß" would become two letters.
        if namespace not in self.case_sensitive and len(first := title[:1].title()) == 1:
            title = first + title[1:]
        return namespace, title

    def disambiguation_names(self, more: Iterable[str]) -> DisambiguationNames:
        """The templates and title qualifiers that mark a disambiguation page on this wiki.

        The user's names, `more`, count as both.
        """
        given = {self.parse_title(name, TEMPLATE)[1].lower() for name in more} - {""}
        common = _DISAMBIGUATION_NAMES[""]
        both = zip(common, _DISAMBIGUATION_NAMES.get(self.language, common), strict=True)
        return DisambiguationNames(*(given.union("|".join(names).split("|")) for names in both))


def title_id(title: str) -> str:
    """A title's id in the KB, with underscores for spaces.

    No title ends in an underscore, so one makes room for the page that is called NIL.
    """
    return f"{NIL}_" if title == NIL else title.replace(" ", "_")


def split_qualifier(title: str) -> tuple[str, str]:
    """("Mercury", "planet") for "Mercury (planet)"."""
    match = title.endswith(")") and _QUALIFIED.fullmatch(title)
    return (match[1], match[2]) if match else (title, "")
