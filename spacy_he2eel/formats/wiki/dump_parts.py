"""The files of a MediaWiki dump, cut into batches of pages that can be parsed apart."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.lines import open_bytes, require_file
from spacy_he2eel.formats.wiki.dumps import DamagedDump
from spacy_he2eel.formats.wiki.mediawiki import Batch, read_site

# "enwiki-2026-10-01-p10p99.xml.bz2" or "enwiki-latest-pages-articles1.xml-p1p9.bz2", but not the
# indexes, feeds and checksums that are published beside them.
_PART = re.compile(r"(?!\.|.*-rss\.xml$).*\.xml(-p\d+p\d+)?(\.(bz2|gz|xz))?")
# Resuming goes by the numbers of batches: another way to cut is another format of the spool.
_BLOCK_BYTES = 1 << 20
_MAX_PAGE_BYTES = 128 << 20
_PAGE_END, _REVISION = b"</page>", b"<revision>"


def list_parts(paths: Iterable[Path]) -> list[Path]:
    """The files, and those in the folders, in natural order: "p9" comes before "p10"."""
    parts = {}
    for path in paths:
        files = [f for f in path.iterdir() if _PART.fullmatch(f.name)] if path.is_dir() else [path]
        if not files:
            raise He2eelError(f"{path} holds no dump: no file in it is named like *.xml.bz2.")
        for file in files:
            require_file(file)
            parts[file.resolve()] = file
    ordered = sorted(parts.values(), key=_natural)
    _require_one_wiki([part for part in ordered if part.is_file()])  # A pipe can be read once.
    return ordered


def read_batches(path: Path, part: int) -> Iterator[Batch]:
    """Yield a dump's file, whose number is `part`, as batches of whole pages of XML.

    Cutting is far quicker than parsing, so one thread can feed many workers.
    """
    blocks = _read_blocks(path)
    data = next(blocks, b"")
    site = read_site(data, path)
    head = b"".join(data.partition(b"</siteinfo>")[:2])
    number = 0
    for block in blocks:
        pages, page_end, rest = data.rpartition(_PAGE_END)
        if page_end and not _ends_in_quotation(pages):
            yield Batch(path, part, number, False, site, pages + page_end + b"</mediawiki>")
            data, number = head + rest, number + 1
        elif not page_end and (first := data.find(_REVISION)) > 0:
            # A history dump has thousands to a page, and the last is the current one.
            data = data[:first] + data[data.rfind(_REVISION) :]
        if len(data) > _MAX_PAGE_BYTES:
            raise DamagedDump(path, f"{path} has a page of over {_MAX_PAGE_BYTES >> 20} MiB")
        data += block
    yield Batch(path, part, number, True, site, data)


def _read_blocks(path: Path) -> Iterator[bytes]:
    try:
        with open_bytes(path) as file:
            while block := file.read(_BLOCK_BYTES):
                yield block
    except He2eelError as error:
        raise DamagedDump(path, str(error)) from error


def _ends_in_quotation(xml: bytes) -> bool:
    """Wikimedia writes neither CDATA nor comments, but another tool may."""
    marks = ((b"<![CDATA[", b"]]>"), (b"<!--", b"-->"))
    return any(0 <= (at := xml.rfind(start)) > xml.rfind(end, at) for start, end in marks)


def _natural(path: Path) -> tuple[list[int | str], Path]:
    pieces = re.split(r"(\d+)", str(path.absolute()))
    return [int(piece) if piece.isdecimal() else piece for piece in pieces], path


def _require_one_wiki(files: list[Path]) -> None:
    """Also finds a file that is no dump at once, and not after hours."""
    sites = [read_site(next(_read_blocks(file), b""), file) for file in files]
    for file, site in zip(files, sites, strict=True):
        if (site.language, site.url_template) != (sites[0].language, sites[0].url_template):
            raise He2eelError(f"{files[0]} and {file} are from different wikis. Give one dump.")
