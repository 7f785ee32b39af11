"""The pages of a MediaWiki XML dump, and its wiki's rules."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, fromstring, iterparse
from xml.parsers.expat import ErrorString

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.wiki.dumps import DamagedDump
from spacy_he2eel.formats.wiki.wiki_site import ARTICLE, Site

_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_EXPECTED = "Give a MediaWiki XML dump, such as enwiki-latest-pages-articles.xml.bz2."


class Page(NamedTuple):
    """`title` lacks its namespace. `redirect` is None, or the full title that it leads to."""

    namespace: int
    title: str
    redirect: str | None
    wikitext: str


class Batch(NamedTuple):
    """`xml` is a whole document. `part` is the file's place in the dump."""

    path: Path
    part: int
    number: int
    is_last: bool
    site: Site
    xml: bytes


def read_site(start: bytes, path: Path) -> Site:
    """The wiki's rules, from the <siteinfo> in the `start` of a dump. `path` is for messages."""
    with _whole_xml(path):
        events = iterparse(BytesIO(start), events=("start", "end"))
        _, root = next(events)
        if _tag(root) != "mediawiki":
            raise He2eelError(f"{path} holds <{_tag(root)}>, not <mediawiki>. {_EXPECTED}")
        ended = (element for event, element in events if event == "end")
        siteinfo = next((e for e in ended if _tag(e) in ("siteinfo", "page")), root)
    if _tag(siteinfo) != "siteinfo":
        raise He2eelError(f"{path} has no <siteinfo> to name its namespaces. {_EXPECTED}")
    try:
        return _site(siteinfo, root.get(_LANGUAGE, ""))
    except ValueError as error:
        raise DamagedDump(path, f"{path} has a namespace with no number") from error


def read_pages(batch: Batch) -> list[Page]:
    """Parse a batch's XML into its pages, in order."""
    with _whole_xml(batch.path):
        return [_page(page, batch.site) for page in fromstring(batch.xml).iterfind("{*}page")]


@contextmanager
def _whole_xml(path: Path) -> Iterator[None]:
    try:
        yield
    except ParseError as error:
        # Its line number would be within a batch, not the file.
        raise DamagedDump(path, f"{path} is not whole XML ({ErrorString(error.code)})") from error
    except He2eelError:
        raise
    except (LookupError, ValueError) as error:  # The encoding that it declares.
        raise He2eelError(f"{path} cannot be read ({error}). {_EXPECTED}") from error


def _site(siteinfo: Element, language: str) -> Site:
    usual_case = siteinfo.findtext("{*}case")
    namespaces, cases = {}, {ARTICLE: usual_case}
    for element in siteinfo.iterfind("{*}namespaces/{*}namespace"):
        number = int(element.get("key", ""))
        cases[number] = element.get("case", usual_case)
        if element.text:
            namespaces[element.text.lower()] = number
    case_sensitive = [number for number, case in cases.items() if case == "case-sensitive"]
    pages, in_path, _ = siteinfo.findtext("{*}base", "").partition("/wiki/")
    has_address = in_path and pages.startswith(("https://", "http://"))
    return Site(language, namespaces, case_sensitive, pages + "/wiki/{id}" if has_address else None)


def _page(element: Element, site: Site) -> Page:
    full_title = element.findtext("{*}title", "").replace("_", " ").strip()
    namespace, title = site.parse_title(full_title)
    if element.findtext("{*}ns") == str(ARTICLE):
        namespace, title = ARTICLE, full_title  # The wiki has the last word on its own titles.
    redirect = element.find("{*}redirect")
    revisions = element.findall("{*}revision")
    return Page(
        namespace,
        title,
        None if redirect is None else redirect.get("title", ""),
        revisions[-1].findtext("{*}text", "") if revisions else "",
    )


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]
