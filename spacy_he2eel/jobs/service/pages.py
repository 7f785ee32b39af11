"""The pages for people. Each is whole in itself, and may run no script but its own."""

import base64
import hashlib
from importlib.resources import files
from typing import Any

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import HTMLResponse

from spacy_he2eel.formats.outputs.pages import templates_of
from spacy_he2eel.jobs.service.backend import Text
from spacy_he2eel.jobs.service.exchange import results_of
from spacy_he2eel.kb.urls import entity_url

_PACKAGE = "spacy_he2eel.jobs.service"
_TEMPLATES = templates_of(_PACKAGE)
_SCRIPT = (files(_PACKAGE) / "templates" / "front.js").read_text(encoding="utf-8")
_STYLE = (files(_PACKAGE) / "templates" / "page.css").read_text(encoding="utf-8")

routes = APIRouter(include_in_schema=False)


@routes.get("/")
async def front(request: Request) -> HTMLResponse:
    """The service's front page."""
    backend = request.app.state.backend
    return _page("front.html", url_template=backend.url_template, has_pages=backend.can_look_up)


@routes.get("/docs")
async def docs(request: Request) -> HTMLResponse:
    """The API's reference, rendered from its OpenAPI schema."""
    return _page("docs.html", api=request.app.openapi())


@routes.get("/entity")
async def entity(request: Request, id: str) -> HTMLResponse:
    """The page of one entity, or a 404.

    The id is no part of the path, where a browser would resolve its slashes and dots.
    """
    backend = request.app.state.backend
    (found,) = await results_of(request, backend.look_up, [Text(id)])
    if found is None:
        raise HTTPException(404, f"No entity has the id {id[:100]!r}.")
    return _page("entity.html", entity=found, url=entity_url(backend.url_template, id))


def _page(template: str, **values: Any) -> HTMLResponse:
    html = _TEMPLATES.get_template(template).render(script=_SCRIPT, style=_STYLE, **values)
    policy = (
        f"default-src 'none'; script-src {_digest(_SCRIPT)}; style-src {_digest(_STYLE)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
    )
    headers = {"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff"}
    return HTMLResponse(html, headers=headers | {"Referrer-Policy": "same-origin"})


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
