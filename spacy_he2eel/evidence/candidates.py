"""What every group of link features is computed from."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from spacy_he2eel.candidates.context import InContext
from spacy_he2eel.kb.arrays import Array, Bags, Coded

_Shared = TypeVar("_Shared")


class Candidates:
    """Spans that share a table, with their `[candidates]` of `FOUND`.

    Attributes:
        owners: `[candidates]`: each one's span.
        by_span: `[spans]`: bags of candidates.
        documents: `[candidates]`: each one's place among the context's documents.
    """

    def __init__(self, spans: InContext, found: Array) -> None:
        self.spans, self.found, self.context, self.scope = spans, found, spans.context, spans.scope
        self.by_span = Bags.of(
            np.arange(len(found)), np.bincount(found["span"], minlength=len(spans))
        )
        self.owners = self.by_span.owners
        self.documents = spans.documents[self.owners]
        self._shared: dict[Any, Any] = {}

    @cached_property
    def entities(self) -> Coded:
        """`[candidates]`: each one's `Entity`, for its strings."""
        return self.scope.entities(self.found)

    @cached_property
    def identities(self) -> Array:
        """`[candidates]`: numbers that are equal wherever the entities' ids are."""
        return self.scope.identities(self.found["number"])

    @cached_property
    def surfaces(self) -> Coded:
        """`[candidates]`: the characters of each one's span."""
        return self.spans.surfaces.strings.take(self.owners)

    def once(self, compute: Callable[["Candidates"], _Shared]) -> _Shared:
        """The function's result, which several groups share."""
        if compute not in self._shared:
            self._shared[compute] = compute(self)
        return self._shared[compute]
