"""The application, with the routes that link, explain and match."""

from importlib.metadata import version

from fastapi import APIRouter, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from spacy_he2eel.jobs.service import pages, reconciliation
from spacy_he2eel.jobs.service.access import Access, Guard
from spacy_he2eel.jobs.service.backend import Asked, Backend, Name, Options, Text
from spacy_he2eel.jobs.service.batching import Batcher
from spacy_he2eel.jobs.service.exchange import describe, parse, read_body, results_of
from spacy_he2eel.jobs.service.messages import (
    REFUSALS,
    Health,
    LinkedText,
    LinkedTexts,
    LinkRequest,
    Matches,
    MatchRequest,
    Why,
    WhyRequest,
    takes,
)
from spacy_he2eel.jobs.service.overview import Served
from spacy_he2eel.pipeline.why.inquiry import Question

# Answers are returned ready-made, since checking them again would slow every request.
_routes = APIRouter()


def create_app(backend: Backend, access: Access, served: Served | None = None) -> FastAPI:
    """The service, which answers through `backend` the requests that `access` allows."""
    batcher = Batcher()
    app = FastAPI(
        title="he2eel",
        version=version("spacy-he2eel"),
        lifespan=lambda _: batcher.running(),
        # FastAPI's own pages load their scripts from other hosts.
        docs_url=None,
        redoc_url=None,
        exception_handlers={RequestValidationError: _refuse},
    )
    app.state.backend, app.state.batcher = backend, batcher
    app.state.served = served or Served()
    app.add_middleware(Guard, access=access)
    for routes in (_routes, reconciliation.routes, pages.routes):
        app.include_router(routes)
    return app


@_routes.post(
    "/link",
    response_model=LinkedText | LinkedTexts,
    responses=REFUSALS,
    openapi_extra=takes(LinkRequest.model_json_schema()),
)
async def link(request: Request) -> JSONResponse:
    """Find the mentions in a text, or in several, and link them to the KB."""
    backend, asked = request.app.state.backend, parse(LinkRequest, await read_body(request))
    texts = [asked.text or ""] if asked.texts is None else asked.texts
    _require_short(texts, backend)
    results = await results_of(request, backend.link, [Text(t, asked.explain) for t in texts])
    return JSONResponse(results[0] if asked.texts is None else {"results": results})


@_routes.post(
    "/why",
    response_model=Why,
    responses=REFUSALS,
    openapi_extra=takes(WhyRequest.model_json_schema()),
)
async def why(request: Request) -> JSONResponse:
    """Why some words of a text get their link, or none, and what would change that."""
    backend, asked = request.app.state.backend, parse(WhyRequest, await read_body(request))
    _require_short([asked.text], backend)
    item = Asked(asked.text, asked.mention, Question(asked.start or 0, asked.end or 0, asked.kb_id))
    (answer,) = await results_of(request, backend.why, [item])
    return JSONResponse(answer)


@_routes.post(
    "/match",
    response_model=Matches,
    responses=REFUSALS,
    openapi_extra=takes(MatchRequest.model_json_schema()),
)
async def match(request: Request) -> JSONResponse:
    """Match names that stand in no text, such as a column of a table."""
    backend, asked = request.app.state.backend, parse(MatchRequest, await read_body(request))
    # The linker would only warn, where the client cannot see it.
    if unknown := [name for name in asked.types or () if not backend.has_type(name)]:
        known = ", ".join(backend.type_names[:20]) or "none"
        raise HTTPException(422, f"No entity has the type {unknown[0]!r}. The KB has: {known}.")
    options = Options(asked.allow_nil, None if asked.types is None else tuple(asked.types))
    contexts = asked.contexts or [None] * len(asked.names)
    names = [Name(*pair, options) for pair in zip(asked.names, contexts, strict=True)]
    return JSONResponse({"results": await results_of(request, backend.match, names)})


@_routes.get("/health")
async def health() -> Health:
    """Answers once the model is loaded, and without waiting in the queue."""
    return Health(status="ok")


def _require_short(texts: list[str], backend: Backend) -> None:
    if (longest := max(map(len, texts), default=0)) > backend.max_chars:
        problem = f"A text has {longest:,} characters, and the limit is {backend.max_chars:,}."
        raise HTTPException(413, problem)


async def _refuse(request: Request, error: RequestValidationError) -> JSONResponse:
    return JSONResponse({"detail": describe(error.errors())}, 422)
