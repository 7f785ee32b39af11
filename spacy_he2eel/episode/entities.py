"""What a knowledge base says about entities and their aliases."""

from typing import NamedTuple

NIL = "NIL"


class Entity(NamedTuple):
    """`count` and `corpus_count` are those of `AliasRow`, summed over the entity's aliases."""

    id: str
    name: str
    description: str = ""
    types: tuple[str, ...] = ()
    count: float = 0.0
    corpus_count: int = 0


class AliasRow(NamedTuple):
    """One spelling of one entity.

    `count` comes from alias tables and `corpus_count` from labelled text. They are kept apart
    so that training can leave a document's own mentions out. A row is `listed` when a table,
    or the entity's name, vouches for it whatever the labelled text says.
    """

    alias: str
    entity_id: str
    count: float
    corpus_count: int
    listed: bool


class AliasTotal(NamedTuple):
    """The rows of one spelling, summed over its entities."""

    alias: str
    count: float
    corpus_count: int
    listed: bool
