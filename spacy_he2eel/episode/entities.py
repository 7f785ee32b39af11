"""What a knowledge base says about entities and their aliases."""

from typing import NamedTuple

NIL = "NIL"


class Entity(NamedTuple):
    """The counts are those of `AliasRow`, summed over the entity's aliases."""

    id: str
    name: str
    description: str = ""
    types: tuple[str, ...] = ()
    table_count: float = 0.0
    corpus_count: int = 0


class AliasRow(NamedTuple):
    """One spelling of one entity.

    Counts from labelled text are kept apart so that training can leave a document's own out,
    and priors because their scale is not a count's. A row is `listed` when it would stand
    without either: as the entity's name or alias, or in a table of counts.
    """

    alias: str
    entity_id: str
    table_count: float
    corpus_count: int
    listed: bool
    prior: float = 0.0

    @property
    def weight(self) -> float:
        """For ranking where no model does it."""
        return self.table_count + self.corpus_count + self.prior


class AliasTotal(NamedTuple):
    """The rows of one spelling, summed over its entities."""

    alias: str
    table_count: float
    corpus_count: int
    listed: bool
    prior: float = 0.0


class EntityRecord(NamedTuple):
    """What an entity's vector is made from. `contexts` are by the digest of their text.

    An alias that only a table of priors gave is left out, so that training can withhold that table.
    """

    entity: Entity
    number: int
    aliases: list[AliasRow]
    contexts: dict[bytes, str]
