"""The pages for people. They load nothing from other hosts, and run no script but our own."""

import base64
import hashlib
from importlib.resources import files
from typing import Any
from urllib.parse import unquote

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import HTMLResponse, Response

from spacy_he2eel.formats.outputs.pages import SURE, templates_of
from spacy_he2eel.jobs.service.backend import Text
from spacy_he2eel.jobs.service.exchange import results_of
from spacy_he2eel.jobs.service.overview import REVIEWED
from spacy_he2eel.kb.urls import entity_url

_PACKAGE = "spacy_he2eel.jobs.service"
_TEMPLATES = templates_of(_PACKAGE)
_SCRIPTS = {file.name: file.read_bytes() for file in (files(_PACKAGE) / "scripts").iterdir()}
_STYLE = "\n".join(_TEMPLATES.get_template(name).render() for name in ("page.css", "review.css"))
_STYLE_DIGEST = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'sha256-{_STYLE_DIGEST}'; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}

routes = APIRouter(include_in_schema=False)


@routes.get("/")
async def front(request: Request) -> HTMLResponse:
    """The page to review links in."""
    state, base = request.app.state, str(request.base_url).rstrip("/")
    values = {"backend": state.backend, "served": state.served, "base": base}
    return _page("front.html", **values, sure=SURE, reviewed=REVIEWED)


@routes.get("/scripts/{name}")
async def script(name: str) -> Response:
    """One of that page's modules."""
    if name not in _SCRIPTS:
        raise HTTPException(404, "There is no such script.")
    return Response(_SCRIPTS[name], media_type="text/javascript", headers=_HEADERS)


@routes.get("/docs")
async def docs(request: Request) -> HTMLResponse:
    """The API's reference, rendered from its OpenAPI schema."""
    return _page("docs.html", api=request.app.openapi())


@routes.get("/entity")
async def entity(request: Request, id: str = "") -> HTMLResponse:
    """The page of one entity, or one that says that there is none.

    The id is no part of the path, where a browser would resolve its slashes and dots. OpenRefine
    leaves its &, + and # as they are. What follows a # never arrives, and a preview runs no script.
    So the page holds all the entities that may be meant, and its style sheet shows the right one.
    """
    backend = request.app.state.backend
    whole = unquote(request.scope["query_string"].decode("latin-1").removeprefix("id="))
    described = await results_of(request, backend.describe, [Text(whole), Text(id)])
    (fragments,) = await results_of(request, backend.starting_with, [Text(f"{whole}#")])
    found = next(filter(None, described), None)
    url = found and entity_url(backend.url_template, found.entity.id)
    values = {"found": found, "url": url, "id": whole, "fragments": fragments}
    return _page("entity.html", 200 if found or fragments else 404, **values)


def _page(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    html = _TEMPLATES.get_template(template).render(style=_STYLE, **values)
    return HTMLResponse(html, status, _HEADERS)
