"""mwparserfromhell's tokens, and how they nest. Its tree takes several times as long to build."""

import re
from collections.abc import Iterator
from itertools import compress, count

from mwparserfromhell import parser
from mwparserfromhell.parser import tokens as kind
from mwparserfromhell.parser.builder import Builder
from mwparserfromhell.parser.tokenizer import Tokenizer
from mwparserfromhell.wikicode import Wikicode

_OPENING = {
    *(kind.TemplateOpen, kind.ArgumentOpen, kind.WikilinkOpen, kind.ExternalLinkOpen),
    *(kind.HTMLEntityStart, kind.HeadingStart, kind.CommentStart, kind.TagOpenOpen),
}
_CLOSING = {
    *(kind.TemplateClose, kind.ArgumentClose, kind.WikilinkClose, kind.ExternalLinkClose),
    *(kind.HTMLEntityEnd, kind.HeadingEnd, kind.CommentEnd),
    *(kind.TagCloseSelfclose, kind.TagCloseClose),
}
_DIVIDING = {kind.WikilinkSeparator, kind.ExternalLinkSeparator, kind.TagCloseOpen}
_STRUCTURE = _OPENING | _CLOSING | _DIVIDING
# Parameters and notes that hold no wikilink, as in most citations, are tokens that nothing reads.
_PLAIN_PARAMETERS = re.compile(
    r"(\{\{(?<!\{\{\{) *+\w[\w -]*+\s*+)\|(?:[^{}\[\]<>\n]++|\n(?!=))*+(?=\}\})"
)
_PLAIN_NOTE = re.compile(
    r"""<ref(?: name ?= ?(?:"[\w .,:()-]++"|\w++))? ?"""
    r"(?:/>|>(?:[^{}\[\]<>\n]++|\{\{\w[\w -]*+\s*+\}\}|\[http[^{}\[\]<>\n]*+\])*+</ref>)"
)
_SHOWN_AS_TYPED = re.compile("<(?i:nowiki|section|inputbox|categorytree)")


class Tokens:
    """A node is the index of its first token.

    `ends` gives the last token of each node but text. `dividers` gives the token before a link's
    label or a tag's contents, if it has any.
    """

    def __init__(self, wikitext: str, *, keep_all: bool = False) -> None:
        if not (keep_all or _SHOWN_AS_TYPED.search(wikitext)):
            wikitext = _PLAIN_NOTE.sub("<ref/>", "".join(_PLAIN_PARAMETERS.split(wikitext)))
        # Editors leave bold and italics unclosed, which would make it give up on what follows.
        skip_style_tags = True
        self.tokens = (parser.CTokenizer or Tokenizer)().tokenize(wikitext, 0, skip_style_tags)
        self.kinds = kinds = list(map(type, self.tokens))
        self.ends: dict[int, int] = {}
        self.dividers: dict[int, int] = {}
        unclosed = []
        for index in compress(count(), map(_STRUCTURE.__contains__, kinds)):
            if kinds[index] in _OPENING:
                unclosed.append(index)
            elif kinds[index] in _CLOSING:
                self.ends[unclosed.pop()] = index
            else:
                self.dividers[unclosed[-1]] = index

    def nodes(self, start: int, stop: int) -> Iterator[int]:
        """Yield the index at which each node between two indexes starts, but for nested ones."""
        while start < stop:
            yield start
            start = self.ends.get(start, start) + 1

    def text(self, index: int) -> str:
        """The characters of a text token. Any other token, or an index past the last, gives ""."""
        is_text = index < len(self.kinds) and self.kinds[index] is kind.Text
        return self.tokens[index]["text"] if is_text else ""

    def tree(self, start: int, stop: int) -> Wikicode:
        """The parser's own tree of these tokens. It is slow, and so only for what is rare."""
        return Builder().build(self.tokens[start:stop])
