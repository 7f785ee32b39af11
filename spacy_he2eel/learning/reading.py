"""What a reader learns from: labelled mentions beside their real namesakes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from math import sqrt
from random import Random

import torch
from spacy.tokens import Doc, Span
from torch import Tensor
from torch.nn import functional

from spacy_he2eel.agent.encoder import pad_arrays, scatter_rows
from spacy_he2eel.agent.reader import Reader
from spacy_he2eel.episode.close_call import CloseCall, Written
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.kb.arrays import Array
from spacy_he2eel.kb.keys import alias_key
from spacy_he2eel.kb.store import Store

_NAMESAKES_KNOWN, _RIVALS = 12, 2
_MOST_REPEATS = 3  # Of a mention with its entity, or it would be learned by heart.
_WRITTEN_SHARE, _DESCRIBED_SHARE = 0.6, 0.6
_PULL_TO_NO_CHANGE = 1.0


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


def reading_losses(reader: Reader, calls: Sequence[CloseCall]) -> dict[str, Tensor]:
    """The scalar cross-entropy of choosing each call's first candidate, as "reading"."""
    logits = reader(list(chain.from_iterable(map(reader.write_in, calls))))
    sizes = torch.tensor([len(call.candidates) for call in calls], device=logits.device)
    present = torch.arange(_RIVALS + 1, device=logits.device) < sizes[:, None]
    return {"reading": -scatter_rows(logits, present).log_softmax(1)[:, 0].mean()}


def fit_weights(inputs: Sequence[Array], answers: Sequence[int]) -> Tensor:
    """`Reader.weights`, `[2]`, under which the `answers` are likeliest.

    Args:
        inputs: For each close call, `[candidates, 2]`: the log-scores so far, and the reader's.
        answers: The place of each one's right candidate.
    """
    cpu, unchanged = torch.device("cpu"), torch.tensor([1.0, 0.0], dtype=torch.float64)
    if not inputs:
        return unchanged.float()
    padded, sizes = pad_arrays(inputs, cpu), torch.tensor(list(map(len, inputs)))
    is_gap = torch.arange(padded.shape[1]) >= sizes[:, None]
    weights = unchanged.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([weights], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        logits = (padded @ weights).masked_fill(is_gap, -torch.inf)
        total = functional.cross_entropy(logits, torch.tensor(answers), reduction="sum")
        total = total + _PULL_TO_NO_CHANGE * (weights - unchanged).square().sum()
        optimizer.zero_grad()
        total.backward()
        return total

    optimizer.step(loss)
    return weights.detach().float()
