"""Acting in the environment (Algorithm 1, lines 5 to 9), and valuing its states."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.mention_policy import action_log_probs
from spacy_he2eel.candidates.batch import Document, Spans
from spacy_he2eel.candidates.lexicon import Array
from spacy_he2eel.episode.gold import high_level_reward
from spacy_he2eel.episode.state import Link, State
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.inference.decisions import best_first
from spacy_he2eel.inference.high_level import SpanScores, score_spans, span_vectors, worth_linking
from spacy_he2eel.inference.low_level import link_spans
from spacy_he2eel.learning.equations import state_value
from spacy_he2eel.learning.judging import Labels, labels_of
from spacy_he2eel.learning.samples import Sample


class Transition(NamedTuple):
    """(s, o, s′, r, Y). `link` is None for the terminal action."""

    sample: Sample
    link: Link | None
    reward: float

    def next_sample(self) -> Sample | None:
        """The state after the link, s′, with its labels, or None at the end of the episode."""
        if self.link is None:
            return None
        view, gold = self.sample
        return Sample(view._replace(state=view.state.after([self.link])), gold)


def judged_log_probs(span_logits: Tensor, labels: Labels) -> Tensor:
    """Eq. 2 over the actions whose reward the labels tell.

    Args:
        span_logits: `[samples, start word, length - 1]`.

    Returns:
        `[samples, spans + 1]`: the flattened spans, and then the terminal action.
    """
    is_judged = torch.from_numpy(labels.is_judged).to(span_logits.device)
    return action_log_probs(span_logits.masked_fill(~is_judged, -torch.inf))


def action_index(agent: Agent, sample: Sample, bounds: Bounds | None) -> int:
    """The column of the span `bounds` in `judged_log_probs`. None, the terminal action, has -1."""
    if bounds is None:
        return -1
    start = bounds.start_word - sample.view.window.words.start
    return start * agent.architecture.max_mention_words + len(bounds.words) - 1


@torch.no_grad()
def act(
    agent: Agent, samples: Sequence[Sample], rng: Random, *, wrong_reward: float, follow_gold: float
) -> list[Transition]:
    """Draw a high-level action in each sample, and link the span that it chooses.

    Args:
        wrong_reward: δʰ, the reward for a wrong link.
        follow_gold: The chance of taking a gold mention, if one is left, in place of the draw.

    Returns:
        A transition for each sample.
    """
    scores = score_spans(agent, [sample.view for sample in samples])
    labels = labels_of(samples, agent.architecture.max_mention_words)
    log_probs = judged_log_probs(scores.logits, labels).cpu()
    is_chosen = np.zeros(labels.is_judged.shape, bool)
    for row, action in enumerate(torch.multinomial(log_probs.exp(), 1)[:, 0].tolist()):
        if rng.random() < follow_gold:
            gold_actions = np.flatnonzero(labels.is_mention[row]).tolist()
            action = rng.choice(
                [a for a in gold_actions if log_probs[row, a].isfinite()] or [action]
            )
        if action < is_chosen[row].size:
            is_chosen[row].flat[action] = True
    transitions = []
    for sample, links in zip(samples, _link(agent, samples, scores, is_chosen), strict=True):
        link = links[0] if links else None
        reward = high_level_reward(link, sample.gold, wrong=wrong_reward)
        transitions.append(Transition(sample, link, reward))
    return transitions


@torch.no_grad()
def state_values(
    agent: Agent, samples: Sequence[Sample], scores: SpanScores, *, wrong_reward: float
) -> Tensor:
    """`[samples]`: Eq. 8, from pipeline inference on each sample's window."""
    values, proposed = [], _link(agent, samples, scores, worth_linking(agent, scores))
    for sample, links in zip(samples, proposed, strict=True):
        made = State(sample.view.state.text).after(best_first(links, agent.architecture.margins))
        confidences = torch.tensor([link.score for link in made.links.values()])
        values.append(state_value(confidences, wrong_reward=wrong_reward))
    return torch.stack(values).to(agent.device)


def _link(
    agent: Agent, samples: Sequence[Sample], scores: SpanScores, is_chosen: Array
) -> list[list[Link]]:
    """Each sample's links of the spans in `is_chosen`, `[samples, start word, length - 1]`."""
    (views, bounds), logits = scores.spans_at(is_chosen), scores.host_logits[is_chosen]
    documents, links = list[Document](), [list[Link]() for _ in samples]
    for row, ((state, _, lookup), gold) in enumerate(samples):
        # An episode is one window, so gold stands in for the mentions found around it.
        mentions, own = np.array(list(gold.mentions), np.int64).reshape(-1, 2), views == row
        documents.append(Document(lookup, state, mentions, bounds[own], logits[own]))
    vectors = span_vectors(agent, scores, views, bounds)
    for row, link in link_spans(agent, vectors, Spans.of(documents, views, bounds)).items():
        links[views[row]].append(link)
    return links
