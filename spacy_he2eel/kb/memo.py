"""A cache that is filled many keys at a time, as a query is best asked."""

from collections.abc import Callable, Collection, Mapping
from typing import Generic, TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Memo(Generic[_Key, _Value]):
    """Emptied when it passes `limit`, which costs less than keeping track of use."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._known: dict[_Key, _Value | None] = {}

    def holding(
        self, keys: Collection[_Key], fetch: Callable[[list[_Key]], Mapping[_Key, _Value]]
    ) -> Mapping[_Key, _Value | None]:
        """At least these keys. One that `fetch` leaves out has None."""
        if len(self._known) > self._limit:
            self._known = {}
        known = self._known
        if new := [key for key in dict.fromkeys(keys) if key not in known]:
            fetched = fetch(new)
            known.update({key: fetched.get(key) for key in new})
        return known
