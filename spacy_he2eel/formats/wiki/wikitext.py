"""Wikitext to plain paragraphs, with the places of their links."""

import re
from collections import Counter
from html.entities import name2codepoint
from typing import NamedTuple

import regex
from mwparserfromhell.parser import tokens as kind

from spacy_he2eel.formats.wiki.first_sentence import first_sentence
from spacy_he2eel.formats.wiki.wiki_site import ARTICLE, CATEGORY, FILE, TEMPLATE, Site
from spacy_he2eel.formats.wiki.wikitext_tokens import Tokens

DISAMBIGUATION_SWITCH = "__DISAMBIG__"
# XML cannot hold these characters, so they can mark places while the text is tidied.
_OPEN, _LABEL, _CLOSE, _NOT_PROSE, _HEADING = "\x01", "\x02", "\x03", "\x04", "\x05"
_MARKED_LINK = re.compile(f"{_OPEN}(\\d+){_LABEL}([^{_OPEN}{_CLOSE}]*){_CLOSE}")
_UNPRINTABLE = re.compile(r"[\x00-\x08\ud800-\udfff]")
_AFTER_TEMPLATE_NAME = {kind.TemplateParamSeparator, kind.TemplateClose}
_AFTER_TAG_NAME = {kind.TagAttrStart, kind.TagCloseOpen, kind.TagCloseSelfclose}
_LIST_TAGS = {"li", "dt", "dd"}
_BLOCK_TAGS = {"table", "div", "center", "blockquote", "poem", "ul", "ol", "dl", "hr", "pre"}
_HIDDEN_TAGS = {
    *("ref", "references", "gallery", "imagemap", "timeline", "graph", "mapframe", "score"),
    *("math", "chem", "ce", "hiero", "source", "syntaxhighlight", "templatedata", "includeonly"),
}
# Dumps list neither other wikis' prefixes nor second names of the file namespace.
_OTHER_LANGUAGE = regex.compile(r"(?:[a-z]{2,3}(?:-[a-z]+)*|simple):\S")
_MEDIA_FILE = regex.compile(r"(?i):.*\.(?:jpe?g|png|gif|svg|tiff?|webp|webm|og[gav]|pdf)$")
_LINK_TRAIL = regex.compile(r"\p{Ll}[\p{Ll}\p{M}]*")
_QUOTES = re.compile("''+")
_SWITCH = regex.compile(r"__[\p{Lu}_]{3,40}__")
# What is left of "( {{IPA}}; born 1879)" and "({{lang}})" without their templates.
_HOLES = re.compile(
    r" ?[(（][ ,;:'、，；]*+[)）]|(?<=[(（])[ ,;、，；]++"
    r"|[ ,;]{1,9}(?=\)(?:[ ,.]|$))| (?=[,.](?: |$))"
)
# Every hole has one of these, and they are much quicker to look for.
_SIGN_OF_A_HOLE = re.compile(r"[(（),.](?:(?<=[(（])[ ,;:'、，；)）]|(?<=[ ,;]\))|(?<= [,.]))")
_NOT_INCLUDED = regex.compile(
    r"(?is)<noinclude>.*?(?:</noinclude>|$)|</?(?:includeonly|onlyinclude)>"
)
_LETTER = regex.compile(r"\p{L}")
_MAX_ANCHOR_CHARS = 200


class Article(NamedTuple):
    """A paragraph is its text and its links' (start_char, end_char, title).

    `other_links` are the (anchor, title) of those in lists, tables, templates, notes and captions.
    """

    description: str
    paragraphs: list[tuple[str, list[tuple[int, int, str]]]]
    other_links: list[tuple[str, str]]
    templates: list[str]
    is_disambiguation: bool


def parse_article(wikitext: str, site: Site) -> Article:
    """A page's first sentence, its paragraphs that have links, its other links and templates.

    `site` has the wiki's rules for titles.
    """
    code = Tokens(wikitext)
    renderer = _Renderer(code, site)
    marked = renderer.render(0, len(code.kinds))
    description, paragraphs, placed = "", [], set[int]()
    for number, section in enumerate(marked.split(_HEADING)):
        if number and _OPEN not in section:
            continue
        for block in _prose_blocks(section):
            if (_OPEN not in block and (number or description)) or not _has_own_words(block):
                continue
            text, links = _unmark(block)
            if number == 0 and not description:
                description = first_sentence(text, [(start, end) for start, end, _ in links])
            if links:
                titles = [(start, end, renderer.links[index][1]) for start, end, index in links]
                paragraphs.append((text, titles))
                placed.update(index for _, _, index in links)
    other_links = [link for index, link in enumerate(renderer.links) if index not in placed]
    hidden = _Renderer(code, site)
    for node in sorted(code.ends.keys() - renderer.seen):
        if code.kinds[node] is kind.WikilinkOpen:
            hidden.link(node, "")
    other_links += hidden.links
    templates = _templates(code, site)
    return Article(description, paragraphs, other_links, templates, DISAMBIGUATION_SWITCH in marked)


def parse_template(wikitext: str, site: Site) -> Article:
    """What a template brings to the pages that use it: other templates, and the switch."""
    # These tags cut across other markup and may stay open, so the parser cannot pair them.
    included = _NOT_INCLUDED.sub("", wikitext)
    may_have_switch = DISAMBIGUATION_SWITCH in included
    code = Tokens(included, keep_all=may_have_switch)
    has_switch = may_have_switch and any(
        DISAMBIGUATION_SWITCH in code.text(index) and code.kinds[index - 1] is not kind.CommentStart
        for index in range(len(code.kinds))
    )
    return Article("", [], [], _templates(code, site), has_switch)


def _templates(code: Tokens, site: Site) -> list[str]:
    names = set()
    for node in code.nodes(0, len(code.kinds)):
        if code.kinds[node] is kind.TemplateOpen:
            parts = code.nodes(node + 1, code.ends[node] + 1)
            end = next(part for part in parts if code.kinds[part] in _AFTER_TEMPLATE_NAME)
            is_plain = end == node + 2
            names.add(code.text(node + 1) if is_plain else code.tree(node + 1, end).strip_code())
    titles = (site.parse_title(name, TEMPLATE) for name in names)
    return sorted({title for namespace, title in titles if namespace == TEMPLATE and title})


class _Renderer:
    """Writes what a reader sees, with each link's number in `links` marked around its anchor."""

    def __init__(self, code: Tokens, site: Site) -> None:
        self._code, self._site = code, site
        self.links: list[tuple[str, str]] = []
        self.seen: set[int] = set()

    def render(self, start: int, stop: int) -> str:
        code, parts, taken = self._code, [], 0
        for node in code.nodes(start, stop):
            its_kind = code.kinds[node]
            if its_kind is kind.Text:
                parts.append(code.tokens[node]["text"][taken:])
                taken = 0
            elif its_kind is kind.WikilinkOpen:
                # The letters after "[[apple]]s" are part of the anchor.
                trail = _LINK_TRAIL.match(code.text(code.ends[node] + 1))
                taken = trail.end() if trail else 0
                parts.append(self.link(node, trail[0] if trail else ""))
            elif its_kind is kind.TagOpenOpen:
                parts.append(self._tag(node))
            elif its_kind is kind.HTMLEntityStart:
                parts.append(_UNPRINTABLE.sub("", self._character(node)))
            elif its_kind is kind.HeadingStart:
                parts.append(_HEADING)
            elif its_kind is kind.ExternalLinkOpen:
                end = code.ends[node]
                before = code.dividers.get(node, end) if code.tokens[node].brackets else node
                parts.append(self.render(before + 1, end))
            elif its_kind is kind.TagOpenClose:
                break
        return "".join(parts)

    def link(self, node: int, trail: str) -> str:
        self.seen.add(node)
        end = self._code.ends[node]
        bar = self._code.dividers.get(node, end)
        target = self._aside(node + 1, bar).strip()
        namespace, title = self._site.parse_title(target)
        is_embedded = namespace in (FILE, CATEGORY) or (":" in title and _MEDIA_FILE.search(title))
        is_in_sidebar = bar == end and ":" in target and _OTHER_LANGUAGE.match(target)
        if (is_embedded and not target.startswith(":")) or is_in_sidebar:
            return trail
        label = self._aside(bar + 1, end) if bar + 1 < end else target.removeprefix(":")
        if _OPEN in label:
            label = _MARKED_LINK.sub(r"\2", label)
        label = label.replace("\n", " ") + trail
        anchor = _UNPRINTABLE.sub("", _tidy(label))
        has_template = kind.TemplateOpen in self._code.kinds[node:bar]
        is_article = namespace == ARTICLE and title and not has_template
        if not is_article or not 0 < len(anchor) <= _MAX_ANCHOR_CHARS:
            return label
        self.links.append((anchor, title))
        return f"{_OPEN}{len(self.links) - 1}{_LABEL}{label}{_CLOSE}"

    def _aside(self, start: int, stop: int) -> str:
        """Links in here do not join `links`."""
        if stop == start + 1:
            return self._code.tokens[start]["text"]
        return _Renderer(self._code, self._site).render(start, stop)

    def _tag(self, node: int) -> str:
        code, end = self._code, self._code.ends[node]
        is_plain = code.kinds[node + 2] in _AFTER_TAG_NAME
        name = code.text(node + 1).strip().lower() if is_plain else ""
        contents = code.dividers.get(node, end) + 1, end
        if name in _LIST_TAGS:
            return _NOT_PROSE
        if name in _BLOCK_TAGS:
            is_prose = name in ("div", "center", "blockquote")
            return f"\n\n{self.render(*contents) if is_prose else ''}\n\n"
        if name in _HIDDEN_TAGS:
            return ""
        return " " if name == "br" else self.render(*contents)

    def _character(self, node: int) -> str:
        value = self._code.text(self._code.ends[node] - 1)
        if self._code.kinds[node + 1] is not kind.HTMLEntityNumeric:
            return chr(name2codepoint[value])
        return chr(int(value, 16 if self._code.kinds[node + 2] is kind.HTMLEntityHex else 10))


def _prose_blocks(section: str) -> list[str]:
    # A line that starts like a table's row is from a table that a template opened.
    lines = [
        "" if _NOT_PROSE in line or line.startswith(("|", "!", "{|")) else _tidy(line)
        for line in section.split("\n")
    ]
    return [block.strip().replace("\n", " ") for block in "\n".join(lines).split("\n\n") if block]


def _tidy(line: str) -> str:
    if "''" in line:
        runs = Counter(map(len, _QUOTES.findall(line)))
        if (runs[2] + runs[5]) % 2 and (runs[3] + runs[4] + runs[5]) % 2:
            line = line.replace("'''", "\0", 1)  # "''Titanic'''s" ends in an apostrophe, not bold.
        line = _QUOTES.sub(lambda run: "'" if len(run[0]) == 4 else "", line).replace("\0", "'")
    if "__" in line:
        line = _SWITCH.sub("", line)
    line = " ".join(line.split())
    return _HOLES.sub("", line) if _SIGN_OF_A_HOLE.search(line) else line


def _has_own_words(block: str) -> bool:
    return bool(_LETTER.match(block) or _LETTER.search(_MARKED_LINK.sub("", block)))


def _unmark(block: str) -> tuple[str, list[tuple[int, int, int]]]:
    """The plain text, and each link's offsets and number."""
    before, *rest = _MARKED_LINK.split(block)
    text, links = _UNPRINTABLE.sub("", before), []
    for number, label, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        if anchor := label.strip():
            start = len(text) + label.index(anchor)
            links.append((start, start + len(anchor), int(number)))
        text += label + _UNPRINTABLE.sub("", after)
    return text, links
