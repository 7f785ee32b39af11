"""What a link points to."""

from typing import NamedTuple

NIL = "NIL"


class Entity(NamedTuple):
    """`count` is the entity's own, such as a population. The other two are its aliases' sums."""

    id: str
    name: str
    description: str = ""
    types: tuple[str, ...] = ()
    table_count: float = 0.0
    corpus_count: int = 0
    count: float = 0.0  # type: ignore[assignment]

    @property
    def commonness(self) -> float:
        """The sum of its three counts, which orders entities that match a mention equally."""
        return self.count + self.table_count + self.corpus_count
