"""Between a KB's ids and the IRIs by which NIF names entities."""

import re
from urllib.parse import quote, unquote

from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.kb.store import Store
from spacy_he2eel.kb.urls import entity_url

OWN = "urn:he2eel:"
# As GERBIL marks a mention with no entity.
NOT_IN_KB = "http://aksw.org/notInWiki/"

_KNOWN_SITE = re.compile(
    rf"(?:https?://(?:[\w-]+\.)*(?:dbpedia\.org/(?:resource|page)|wikipedia\.org/wiki"
    rf"|wikidata\.org/(?:entity|wiki))/|{OWN}entity:)(.+)"
)
_ILLEGAL_IN_AN_IRI = re.compile(r'[\x00-\x20<>"{}|^`\\]')


def entity_iri(kb_id: str, mention: str, url_template: str | None) -> str:
    """The IRI for a link: the entity's address by `url_template`, or else one of our own.

    NIL gets an IRI outside the KB, made from the `mention`'s text.
    """
    if kb_id == NIL:
        return NOT_IN_KB + quote(mention, safe="")
    url = entity_url(url_template, kb_id) or f"{OWN}entity:{quote(kb_id, safe='')}"
    return _legal(url)


def short_id(iri: str) -> str | None:
    """The title, QID or id in the IRI of a known site."""
    site = _KNOWN_SITE.fullmatch(iri)
    return unquote(site[1]) if site else None


def id_in_kb(iri: str, store: Store) -> str | None:
    """The KB's id for the entity that an IRI names, or None.

    The IRI is tried as it is, unquoted, as a short id, and less the KB's URL template.
    """
    readings = [iri, unquote(iri), short_id(iri)]
    before, _, after = map(_legal, (store.url_template or "").partition("{id}"))
    if before and iri.startswith(before) and iri.endswith(after):
        readings.append(unquote(iri.removeprefix(before).removesuffix(after)))
    return next(filter(None, map(store.resolve_id, filter(None, readings))), None)


def _legal(url: str) -> str:
    return _ILLEGAL_IN_AN_IRI.sub(lambda char: quote(char[0], safe=""), url)
