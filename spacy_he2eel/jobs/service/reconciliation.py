"""/reconcile: the W3C Reconciliation Service API 0.2, which OpenRefine speaks."""

from collections.abc import Iterable
from typing import Annotated, Any
from urllib.parse import parse_qsl

import fastapi
from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import JSONResponse

from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.formats.texts import Record
from spacy_he2eel.jobs.service.backend import Backend, Name, Options, Text
from spacy_he2eel.jobs.service.exchange import parse, read_body, results_of
from spacy_he2eel.jobs.service.messages import REFUSALS, takes
from spacy_he2eel.jobs.service.reconciliation_messages import (
    Manifest,
    Queries,
    Query,
    ReconciliationResult,
    Reference,
    Suggestions,
)
from spacy_he2eel.pipeline.matching import MAX_NAME_CHARS

# A client takes such a match without showing it to anyone.
_SURE = 0.9
_LIKELY = 0.1
_BATCH_SIZE = 100  # Each batch has a fixed cost, and a client gives up after a minute.
_DEFAULT_LIMIT, _MAX_LIMIT = 5, 25
_MAX_LISTED_TYPES, _MAX_FORM_FIELDS = 100, 100
_FORM = "application/x-www-form-urlencoded"
_FORM_SCHEMA = {
    "type": "object",
    "properties": {"queries": {"type": "string", "description": "A JSON object of queries."}},
}
_Answer = Manifest | dict[str, ReconciliationResult]

routes = APIRouter(prefix="/reconcile", responses=REFUSALS)


@routes.get("", response_model=_Answer)
async def reconcile_by_get(request: Request, queries: str | None = None) -> JSONResponse:
    """The manifest of the Reconciliation Service API 0.2 or, with `queries`, their results."""
    # FastAPI's reading of `queries` would replace the bytes that are not UTF-8.
    return await _answer(request, _queries_in(request.scope["query_string"]))


@routes.post("", response_model=_Answer, openapi_extra=takes(_FORM_SCHEMA, _FORM))
async def reconcile(request: Request) -> JSONResponse:
    """The results of a batch of queries."""
    body = await read_body(request)
    queries = _queries_in(body or request.scope["query_string"])
    if body and queries is None:
        raise HTTPException(422, f'The body must be a form ({_FORM}) with the field "queries".')
    return await _answer(request, queries)


@routes.get("/suggest", response_model=Suggestions)
async def suggest(
    request: Request, prefix: str, cursor: Annotated[int, fastapi.Query(ge=0)] = 0
) -> JSONResponse:
    """Entities for a search box: by id, by the start of an alias, and as candidates for a name."""
    backend, likely, unlikely = request.app.state.backend, list[Entity](), list[Entity]()
    (completed,) = await results_of(request, backend.complete, [Text(prefix)])
    if _can_match(prefix):
        name = Name(prefix, None, Options(top_k=_MAX_LIMIT))
        ((match, candidates),) = await results_of(request, backend.match_entities, [name])
        for entity, candidate in zip(candidates, match["candidates"], strict=True):
            (likely if candidate["score"] >= _LIKELY else unlikely).append(entity)
    by_id = [entity for entity in completed if entity.id == prefix]
    distinct = list(dict.fromkeys([*by_id, *likely, *completed, *unlikely]))
    return JSONResponse({"result": list(map(_described, distinct[cursor : cursor + _MAX_LIMIT]))})


@routes.get("/suggest/type", response_model=Suggestions)
async def suggest_type(
    request: Request, prefix: str, cursor: Annotated[int, fastapi.Query(ge=0)] = 0
) -> JSONResponse:
    """The KB's types that hold these letters, with those that start so first."""
    typed = prefix.strip().casefold()
    names = [name for name in request.app.state.backend.type_names if typed in name.casefold()]
    names.sort(key=lambda name: not name.casefold().startswith(typed))
    return JSONResponse({"result": _types(names[cursor : cursor + _MAX_LIMIT])})


@routes.get("/suggest/property", response_model=Suggestions)
async def suggest_property(
    prefix: str, cursor: Annotated[int, fastapi.Query(ge=0)] = 0
) -> JSONResponse:
    """What was typed, since the values of any property are read as the name's context."""
    typed = prefix.strip() or "context"
    own = {"id": typed, "name": typed, "description": "Words that tell namesakes apart"}
    return JSONResponse({"result": [own][cursor:]})


async def _answer(request: Request, queries: bytes | None) -> JSONResponse:
    backend = request.app.state.backend
    if queries is None:
        return JSONResponse(_manifest(request, backend))
    asked = parse(Queries, queries, '"queries"').root
    # A client gives up a whole batch on an error, so a query that nothing can match gets no result.
    names = {key: name for key, query in asked.items() if (name := _name(query, backend))}
    found = await results_of(request, backend.match_entities, list(names.values()))
    results = {key: _result(asked[key], *each) for key, each in zip(names, found, strict=True)}
    return JSONResponse({key: {"result": results.get(key, [])} for key in asked})


def _queries_in(form: bytes) -> bytes | None:
    """Latin-1 keeps each byte as it is, for the JSON parser to judge."""
    try:
        fields = parse_qsl(
            form.decode("latin-1"), True, encoding="latin-1", max_num_fields=_MAX_FORM_FIELDS
        )
    except ValueError:
        raise HTTPException(400, f"The form has more than {_MAX_FORM_FIELDS} fields.") from None
    return next((value.encode("latin-1") for key, value in fields if key == "queries"), None)


def _manifest(request: Request, backend: Backend) -> dict[str, Any]:
    base = str(request.base_url).rstrip("/")
    manifest = {
        "versions": ["0.2"],
        "name": "he2eel",
        "identifierSpace": _identifier_space(backend),
        "schemaSpace": "urn:he2eel:schema:",
        "serviceVersion": request.app.version,
        "defaultTypes": _types(backend.type_names[:_MAX_LISTED_TYPES]),
        "batchSize": _BATCH_SIZE,
        "suggest": {
            kind: {"service_url": base, "service_path": f"/reconcile/suggest{path}"}
            for kind, path in (("entity", ""), ("type", "/type"), ("property", "/property"))
        },
    }
    if backend.can_look_up:
        page = base + "/entity?id={{id}}"
        manifest |= {"view": {"url": page}, "preview": {"url": page, "width": 400, "height": 140}}
    # With the template "{id}", a client would open whatever an id holds, a script too.
    if (template := backend.url_template) not in (None, "{id}"):
        manifest["view"] = {"url": str(template).replace("{id}", "{{id}}")}
    return manifest


def _identifier_space(backend: Backend) -> str:
    """What the ids' own addresses start with, or else a name that no other table has."""
    start, _, end = (backend.url_template or "").partition("{id}")
    return start if start and not end else f"urn:he2eel:{backend.overview.digest}:"


def _name(query: Query, backend: Backend) -> Name | None:
    wanted = _wanted_types(query)
    types = tuple(sorted(filter(backend.has_type, wanted)))
    if not _can_match(query.query) or (wanted and not types):
        return None
    values = [v for p in query.properties for v in (p.v if isinstance(p.v, list) else [p.v])]
    context = [v.name or v.id if isinstance(v, Reference) else v for v in values]
    # One length for all limits, so that the queries share a call and `limit` changes no score.
    return Name(query.query, context or None, Options(types=types or None, top_k=_MAX_LIMIT))


def _result(query: Query, match: Record, entities: list[Entity]) -> list[Record]:
    needed = _wanted_types(query) if query.type_strict == "all" else set()
    candidates = [
        {
            **_described(entity),
            "type": _types(entity.types),
            "score": candidate["score"],
            "match": entity.id == match["kb_id"] and match["score"] >= _SURE,
        }
        for candidate, entity in zip(match["candidates"], entities, strict=True)
        if needed.issubset(map(str.casefold, entity.types))
    ]
    return candidates[: _DEFAULT_LIMIT if query.limit is None else int(query.limit)]


def _can_match(name: str) -> bool:
    return bool(name.strip()) and len(name) <= MAX_NAME_CHARS


def _wanted_types(query: Query) -> set[str]:
    types = query.type if isinstance(query.type, list) else [query.type]
    return {name.casefold() for name in types if name}


def _described(entity: Entity) -> Record:
    return {"id": entity.id, "name": entity.name, "description": entity.description}


def _types(names: Iterable[str]) -> list[Record]:
    return [{"id": name, "name": name} for name in names]
