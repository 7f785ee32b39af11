"""The bodies of the Reconciliation Service API 0.2, as far as we read and write them."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, RootModel

from spacy_he2eel.jobs.service.messages import MAX_ITEMS, STRICT, one_of


class _Received(BaseModel):
    """Other keys are ignored, since clients add their own."""

    model_config = STRICT


class Reference(_Received):
    id: str
    name: str | None = None


_Value = str | bool | int | float | Reference | None


class Property(_Received):
    v: Annotated[_Value | list[_Value], one_of("a string, a number, an entity or a list of them")]


class Query(_Received):
    query: str = ""
    type: Annotated[str | list[str] | None, one_of("a string or a list of strings")] = None
    type_strict: Literal["any", "should", "all"] | None = None
    limit: float | None = Field(None, ge=0)
    properties: list[Property] = Field([], max_length=MAX_ITEMS)


class Queries(RootModel[Annotated[dict[str, Query], Field(max_length=MAX_ITEMS)]]):
    pass


class EntityType(BaseModel):
    id: str
    name: str


class Suggestion(BaseModel):
    id: str
    name: str
    description: str = ""


class Suggestions(BaseModel):
    result: list[Suggestion]


class ReconciliationCandidate(Suggestion):
    type: list[EntityType]
    score: float = Field(description="From 0 to 1.")
    match: bool = Field(description="Whether the link is sure enough to be taken unseen.")


class ReconciliationResult(BaseModel):
    result: list[ReconciliationCandidate]


class Manifest(BaseModel):
    versions: list[str]
    name: str
    identifierSpace: str
    schemaSpace: str
    serviceVersion: str
    defaultTypes: list[EntityType]
    batchSize: int
    suggest: dict[str, dict[str, str]]
    view: dict[str, str] | None = None
    preview: dict[str, str | int] | None = None
