"""The bodies of /link, /why, /match and /health. The descriptions are the OpenAPI document's."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, WrapValidator, model_validator

MAX_ITEMS = 10_000
STRICT = ConfigDict(strict=True, allow_inf_nan=False)


def one_of(kinds: str) -> WrapValidator:
    """A validator for a union, whose one error says that the input should be `kinds`.

    pydantic would report each member's complaint.
    """

    def validate(value: Any, handler: Any) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"Input should be {kinds}") from None

    return WrapValidator(validate)


_Cell = str | bool | int | float | None
_Context = Annotated[
    str | dict[str, _Cell] | list[_Cell] | None,
    one_of("null, a string, or an object or list of strings and finite numbers"),
]


class _Message(BaseModel):
    model_config = STRICT | ConfigDict(extra="forbid")


class LinkRequest(_Message):
    text: str | None = Field(None, description="One text. Give this or `texts`.")
    texts: list[str] | None = Field(None, max_length=MAX_ITEMS, description="Several texts.")
    explain: bool = Field(False, description="Add the decisions, with their candidates.")

    @model_validator(mode="after")
    def _has_one_input(self) -> Self:
        if (self.text is None) == (self.texts is None):
            raise ValueError('Give either "text" or "texts".')
        return self


class WhyRequest(_Message):
    text: str
    mention: str | None = Field(None, description="The words, at their first place in the text.")
    start: int | None = Field(None, ge=0, description="With `end`, in place of `mention`.")
    end: int | None = Field(None, ge=0)
    kb_id: str | None = Field(None, description='The entity that you expected, or "NIL".')

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if not (self.start is None) == (self.end is None) == (self.mention is not None):
            raise ValueError('Give either "mention", or "start" and "end".')
        if (self.end or 0) > len(self.text):
            raise ValueError(f'"end" is past the text, which has {len(self.text)} code points.')
        return self


class MatchRequest(_Message):
    names: list[str] = Field(max_length=MAX_ITEMS, description="The names to look for.")
    contexts: list[_Context] | None = Field(
        None, max_length=MAX_ITEMS, description="For each name, a text or the rest of its row."
    )
    allow_nil: bool = Field(True, description="False if every name is known to be in the KB.")
    types: list[str] | None = Field(
        None, min_length=1, max_length=MAX_ITEMS, description="Match only entities of these types."
    )

    @model_validator(mode="after")
    def _has_a_context_for_each(self) -> Self:
        if self.contexts is not None and len(self.contexts) != len(self.names):
            raise ValueError(f"{len(self.names)} names came with {len(self.contexts)} contexts.")
        return self


class Candidate(_Message):
    id: str
    name: str
    score: float


class Span(_Message):
    start: int = Field(description="In Unicode code points, as Python counts.")
    end: int
    kb_id: str = Field(description='An id in the KB, or "NIL". Empty if it was left alone.')
    label: str
    name: str | None
    score: float | None = Field(description="The probability that the link is right.")


class Decision(_Message):
    text: str
    start: int
    end: int
    kb_id: str
    score: float
    step: int = Field(description="Its place in the order of the decisions.")
    round: int
    nil_score: float
    reason: str
    message: str = Field(description="As `/why` gives it.")
    alias: str | None
    candidates: list[Candidate] = Field(description="Best first.")
    descriptions: dict[str, str] = Field(description="The candidates', by id.")


class DescribedCandidate(Candidate):
    description: str


class Why(_Message):
    text: str = Field(description="The whole words that were asked about.")
    start: int
    end: int
    kb_id: str = Field(description='What they are linked to, or "NIL".')
    reason: str
    message: str = Field(description="It ends with what would change the result.")
    alias: str | None = Field(description="The one by which the best candidate was found.")
    candidates: list[DescribedCandidate] = Field(description="Best first.")


class LinkedText(_Message):
    text: str
    spans: list[Span]
    decisions: list[Decision] = Field(default_factory=list, description="Only with `explain`.")


class LinkedTexts(_Message):
    results: list[LinkedText] = Field(description="In the order of `texts`.")


class Match(_Message):
    text: str = Field(description="The name as it was given.")
    kb_id: str = Field(description='An id in the KB, or "NIL".')
    name: str | None
    score: float | None
    candidates: list[Candidate] = Field(description="Best first.")


class Matches(_Message):
    results: list[Match] = Field(description="In the order of `names`.")


class Health(_Message):
    status: Literal["ok"]


class Refusal(_Message):
    detail: str = Field(description="The cause.")


REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Refusal, "description": "A bad request. 413 for too large a body."},
    503: {"model": Refusal, "description": "The queue is full. See Retry-After."},
}


def takes(schema: dict[str, Any], media_type: str = "application/json") -> dict[str, Any]:
    """OpenAPI's account of a body that a route reads for itself."""
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}
