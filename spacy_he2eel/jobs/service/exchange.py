"""A request's way in and out: its body within limits, its wait, and refusals that name a cause."""

import asyncio
import json
import reprlib
from collections.abc import Sequence
from typing import Any, TypeVar

from fastapi import HTTPException, Request
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.jobs.service.batching import Item, QueueFullError, Work

MAX_BODY_BYTES = 10_000_000
# A client that stalls must not hold its memory for ever.
MAX_BODY_SECONDS = 60
_CLIENT_HAS_GONE = 499  # As nginx logs it. Nobody receives it.
_Model = TypeVar("_Model", bound=BaseModel)


async def read_body(request: Request) -> bytes:
    """The request's whole body. One that is too large or too slow raises an HTTPException."""
    too_large = HTTPException(413, f"The body is past the limit of {MAX_BODY_BYTES:,} bytes.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(MAX_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise too_large
    except TimeoutError:
        problem = f"The body did not arrive within {MAX_BODY_SECONDS} seconds."
        raise HTTPException(408, problem, {"Connection": "close"}) from None
    except ClientDisconnect:
        raise HTTPException(_CLIENT_HAS_GONE, "The client has gone.") from None
    except asyncio.CancelledError:
        raise _stopping() from None
    return bytes(body)


def parse(model: type[_Model], data: bytes, what: str = "The body") -> _Model:
    """The JSON in `data` as a `model`, or an HTTPException of 400 or 422 about `what`.

    Unlike FastAPI's parser, this refuses NaN, half a surrogate pair and deep nesting.
    """
    try:
        value = from_json(data.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
    except ValueError as error:
        raise HTTPException(400, f"{what} {_fault_in(data)}: {error}") from None
    if not isinstance(value, dict):
        raise HTTPException(422, f"{what} must be a JSON object, not {reprlib.repr(value)}.")
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise HTTPException(422, describe(error.errors(include_url=False))) from None


def describe(errors: Sequence[Any]) -> str:
    """The first of pydantic's errors, as one line."""
    place = ".".join(str(part)[:50] for part in errors[0]["loc"])
    message = errors[0]["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message


async def results_of(request: Request, work: Work, items: Sequence[Item]) -> list[Any]:
    """Queue the items, and wait for what `work` gives for each.

    A full queue, a He2eelError, a client that has gone or a stopping service raises an
    HTTPException.
    """
    try:
        answer = request.app.state.batcher.submit(work, items)
    except QueueFullError:
        raise HTTPException(503, "The queue is full. Try again.", {"Retry-After": "1"}) from None
    watch = asyncio.create_task(_cancel_when_gone(request, answer))
    try:
        return await answer
    except asyncio.CancelledError:
        if watch.done():
            raise HTTPException(_CLIENT_HAS_GONE, "The client has gone.") from None
        raise _stopping() from None
    except He2eelError as error:
        raise HTTPException(422, str(error)) from None
    finally:
        watch.cancel()


def _stopping() -> HTTPException:
    """For a request that the server has cancelled, which would otherwise get a 500."""
    return HTTPException(503, "The service is stopping. Try again.", {"Retry-After": "1"})


async def _cancel_when_gone(request: Request, answer: asyncio.Future[Any]) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    answer.cancel()


def _fault_in(data: bytes) -> str:
    """The parser gives the place, but has no plain words for these."""
    try:
        json.dumps(json.loads(data.decode("utf-8-sig")), ensure_ascii=False).encode()
    except UnicodeDecodeError:
        return "is not UTF-8"
    except UnicodeEncodeError:
        return "holds half of a surrogate pair"
    except RecursionError:
        return "is nested too deeply"
    except ValueError:
        return "is not JSON"
    if b"NaN" in data or b"Infinity" in data:
        return "holds NaN or Infinity, which JSON writes as null"
    return "is nested too deeply"
