"""What a reader learns from: labelled mentions beside their real namesakes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from math import sqrt
from random import Random

from spacy.tokens import Doc, Span

from spacy_he2eel.episode.close_call import CloseCall, Written
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.kb.keys import alias_key
from spacy_he2eel.kb.store import Store

_NAMESAKES_KNOWN, _RIVALS = 12, 2
_MOST_REPEATS = 3  # Of a mention with its entity, or it would be learned by heart.
_WRITTEN_SHARE, _DESCRIBED_SHARE = 0.6, 0.6


def calls_in(docs: Sequence[Doc], store: Store, rng: Random) -> Iterator[CloseCall]:
    """Yield the mentions whose words have namesakes in the table. The right candidate is first."""
    repeats = Counter[tuple[str, str]]()

    @cache
    def namesakes(key: str) -> dict[Entity, float]:
        """Each with the weight by which it is drawn, since the first pass errs to the common."""
        rows = store.match_with_entities(key, _NAMESAKES_KNOWN)
        entities = dict.fromkeys(entity for _, entity in rows)
        return {entity: 1 / sqrt(rank) for rank, entity in enumerate(entities, 1)}

    for doc in rng.sample(docs, len(docs)):
        entities, chars = store.entities({ent.kb_id_ for ent in doc.ents}), doc.text
        links = [(ent, alias_key(ent.text)) for ent in doc.ents if ent.kb_id_ in entities]
        made = {key for _, key in links if rng.random() < _WRITTEN_SHARE}
        for ent, key in rng.sample(links, len(links)):
            rivals = {e: weight for e, weight in namesakes(key).items() if e.id != ent.kb_id_}
            if rivals and repeats[key, ent.kb_id_] < _MOST_REPEATS:
                repeats[key, ent.kb_id_] += 1
                drawn = sorted(rivals, key=lambda e: rng.expovariate(rivals[e]))[:_RIVALS]
                others = (x for x, own in links if own in made and own != key)
                call = CloseCall.at(
                    chars,
                    range(len(chars)),
                    range(ent.start_char, ent.end_char),
                    _written(others, entities),
                    [entities[ent.kb_id_], *drawn],
                )
                names_tell = len({entity.name for entity in call.candidates}) > len(drawn)
                is_hidden = names_tell and rng.random() >= _DESCRIBED_SHARE
                yield call._replace(shows_descriptions=False) if is_hidden else call


def _written(links: Iterable[Span], entities: dict[str, Entity]) -> list[Written]:
    named = ((span, entities[span.kb_id_].name) for span in links)
    return [Written(s.end_char, name) for s, name in named if name.casefold() != s.text.casefold()]
