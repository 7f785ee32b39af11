"""What one revision of a store says of aliases, remembered from one document to the next."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from spacy_he2eel.episode.entities import AliasRow, AliasTotal, Entity
from spacy_he2eel.kb.memo import Memo
from spacy_he2eel.kb.spelling import one_letter_off
from spacy_he2eel.kb.store import Store

_MAX_ROWS_PER_KEY = 500


class KeyStart(NamedTuple):
    """Some alias's key starts so. `totals` are of the aliases whose key is no longer."""

    totals: list[AliasTotal]


class Aliases:
    def __init__(self, store: Store) -> None:
        self.store, self.revision = store, store.revision
        self._starts = Memo[str, KeyStart](200_000)
        self._rows = Memo[str, list[tuple[AliasRow, Entity]]](10_000)
        self._near_keys = Memo[str, list[str]](20_000)

    def starts(self, keys: Collection[str]) -> Mapping[str, KeyStart | None]:
        return self._starts.holding(keys, self._fetch_starts)

    def rows(self, key: str) -> list[tuple[AliasRow, Entity]]:
        """Commonest first."""

        def fetch(_: list[str]) -> dict[str, list[tuple[AliasRow, Entity]]]:
            return {key: self.store.match_with_entities(key, _MAX_ROWS_PER_KEY)}

        return self._rows.holding([key], fetch)[key] or []

    def one_letter_off(self, key: str, alphabet: str) -> list[str]:
        def fetch(_: list[str]) -> dict[str, list[str]]:
            # What comes before the wrong letter is the start of some key.
            variants = one_letter_off(key, alphabet, last_place=self.store.shared_start(key))
            return {key: self.store.known_keys(variants)}

        return self._near_keys.holding([key], fetch)[key] or []

    def _fetch_starts(self, keys: list[str]) -> dict[str, KeyStart]:
        first_keys = self.store.first_keys_starting_with(keys)
        totals = self.store.alias_totals(key for key, first in first_keys.items() if key == first)
        return {key: KeyStart(totals.get(key, [])) for key in first_keys}
