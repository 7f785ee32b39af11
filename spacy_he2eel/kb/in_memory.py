"""Copy spaCy's InMemoryLookupKB, which has no names, into a DiskKB."""

import math

from spacy.kb import InMemoryLookupKB

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.kb.knowledge_base import DiskKB


def copy_in_memory_kb(kb: InMemoryLookupKB) -> DiskKB:
    """A `DiskKB` with the entities, aliases and priors of one of spaCy's.

    An entity is named by its best alias, the longest among equals.
    """
    aliases: dict[str, list[tuple[float, int, str]]] = {id: [] for id in kb.get_entity_strings()}
    for alias in kb.get_alias_strings():
        for candidate in kb.get_alias_candidates(alias):
            id, prior = candidate.entity_, candidate.prior_prob
            if not 0 <= prior < math.inf:
                raise He2eelError(f"the alias {alias!r} gives {id!r} a prior of {prior}")
            aliases[id].append((prior, len(alias), alias))
    copy = DiskKB(kb.vocab)
    with copy.store.edit() as writer:
        for id, rows in aliases.items():
            writer.put_entity(id, name=max(rows)[-1] if rows else id)
            for prior, _, alias in rows:
                writer.add_alias(alias, id, 0)
                writer.add_prior(alias, id, prior)
    return copy
