"""From scores to links. Inference and rollouts both decide here."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import exp, inf, tanh

import numpy as np
from torch import Tensor

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.architecture import Margins
from spacy_he2eel.candidates.batch import Outcomes
from spacy_he2eel.candidates.lexicon import Array
from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.state import NIL_ENTITY, Link
from spacy_he2eel.episode.text import Bounds


def links_of(
    agent: Agent,
    vectors: Tensor,
    outcomes: Outcomes,
    log_probs: Tensor,
    logits: Array,
    least_logit: float = -inf,
) -> dict[int, Link]:
    """Each likely span's entity, or NIL, and its type. Only these spans' entities are fetched.

    Args:
        vectors: `[spans, span width]`.
        log_probs: `[spans, most outcomes]`, if the span is a mention.
        logits: `[spans]`: the log-odds that it is one.
        least_logit: Only the spans above it get a link.

    Returns:
        The links, by their spans' rows.
    """
    kept, owners, sizes = np.flatnonzero(logits > least_logit), outcomes.owners, outcomes.sizes
    # In single precision, a mention's scores could add up to more than 1.
    table = log_probs.double().softmax(1).numpy(force=True)
    chances = table[np.arange(table.shape[1]) < sizes[:, None]]
    rows = np.flatnonzero((logits > least_logit)[owners])
    rows = rows[np.lexsort((-chances[rows], owners[rows]))]
    # Far below 0 the chance of a mention would round to nothing, and the ranking with it.
    is_mention = 1 / (1 + np.exp(-logits.astype(float).clip(min=-100)))
    scores = (chances * is_mention[owners])[rows].tolist()
    ranked = list(zip(outcomes.entities(rows), scores, strict=True))
    stops = sizes[kept].cumsum()
    nils, firsts = np.flatnonzero(outcomes.is_nil[rows]).tolist(), (stops - sizes[kept]).tolist()
    names = agent.tokenizer.names([ranked[first][0].name for first in firsts])
    labels: list[str | None] = [None] * len(sizes)
    if agent.labels:
        labels = [agent.labels[row] for row in (vectors @ agent.label_weights.T).argmax(1).tolist()]
    bounds, links = outcomes.spans.bounds, {}
    for row, first, nil, stop, name in zip(kept.tolist(), firsts, nils, stops, names, strict=True):
        links[row] = Link(
            Bounds(*bounds[row].tolist()),
            ranked[first][0],
            name,
            label=labels[row],
            score=ranked[first][1],
            nil_score=ranked[nil][1],
            ranking=(*ranked[first:nil], *ranked[nil + 1 : stop]),
            mention_logit=float(logits[row]),
        )
    return links


def best_first(links: Iterable[Link], margins: Margins) -> list[Link]:
    """The links that may stand, in the order in which they claim their words.

    A given mention's always may, and any other needs `margins.least_score`.
    """
    kept = (x for x in links if x.score >= margins.least_score or x.mention_logit == inf)
    return sorted(kept, key=lambda x: -x.score * (margins.nil_worth if x.entity.id == NIL else 1))


def is_close(link: Link, margins: Margins) -> bool:
    """Whether more evidence could well change the link's entity, or whether it has one."""
    best, second, *_ = (*(score for _, score in link.ranking[:2]), 0, 0)
    least = margins.least_in_doubt
    return best > least and (best < margins.most_in_doubt or second > least)


def as_mention(link: Link, logit: float) -> Link:
    """The link with its scores multiplied by the chance, given as `logit`, that it is a mention."""
    chance = (1 + tanh(logit / 2)) / 2
    return link._replace(
        mention_logit=logit,
        score=link.score * chance,
        nil_score=link.nil_score * chance,
        ranking=tuple([(entity, score * chance) for entity, score in link.ranking]),
    )


@dataclass(frozen=True)
class Calibration:
    """From the agent's own scores to probabilities that hold on unseen text.

    The defaults change nothing. No values change the order of a mention's candidates.
    The agent's NIL means "none of these". `nil_share` is the part of that in which the mention
    truly has no entity.
    """

    mention_slope: float = 1.0
    mention_shift: float = 0.0
    sharpness: float = 1.0
    nil_shift: float = 0.0
    nil_share: float = 1.0

    def apply(self, link: Link) -> Link:
        """The link with calibrated scores. Whether its best candidate beats NIL is decided anew.

        A link that the agent did not score comes back as it is.
        """
        if link.is_from_outside:
            return link
        weights = [score**self.sharpness for _, score in link.ranking]
        nil_weight = link.nil_score**self.sharpness * exp(self.nil_shift)
        is_mention = 1 / (1 + exp(-self.mention_slope * link.mention_logit - self.mention_shift))
        scale = is_mention / (sum(weights) + nil_weight)
        ranking = tuple([(e, w * scale) for (e, _), w in zip(link.ranking, weights, strict=True)])
        nil_score = nil_weight * scale * self.nil_share
        entity, score = NIL_ENTITY, nil_score
        if weights and ranking[0][1] >= nil_score:
            entity, score = ranking[0]
        return link._replace(entity=entity, score=score, nil_score=nil_score, ranking=ranking)
