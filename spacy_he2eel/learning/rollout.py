"""Acting in the environment (Algorithm 1, lines 5 to 9), and valuing its states."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor

from spacy_he2eel.agent.agent import Agent, Reading, Subtask
from spacy_he2eel.agent.decisions import Proposal, execute, proposals
from spacy_he2eel.agent.mention_policy import action_log_probs
from spacy_he2eel.agent.tensors import pad_arrays
from spacy_he2eel.episode.gold import high_level_reward
from spacy_he2eel.episode.state import Link
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.learning.equations import state_value
from spacy_he2eel.learning.lessons import Lesson
from spacy_he2eel.learning.supervised import open_mentions


class Transition(NamedTuple):
    """(s, o, s′, r, Y). `link` is None for the terminal action."""

    lesson: Lesson
    link: Link | None
    reward: float

    def next_lesson(self) -> Lesson | None:
        if self.link is None:
            return None
        view, gold = self.lesson
        return Lesson(view._replace(state=view.state.after([self.link])), gold)


def judged_log_probs(agent: Agent, lessons: Sequence[Lesson], span_logits: Tensor) -> Tensor:
    """Eq. 2 over the actions whose reward the labels can tell."""
    max_words = agent.architecture.max_mention_words
    masks = []
    for lesson in lessons:
        window = lesson.view.window
        masks.append(lesson.gold.judged_spans(window, max_words))
        for bounds, mention in open_mentions(lesson).items():
            if mention.entity is None and len(bounds.words) <= max_words:
                masks[-1][bounds.start_word - window.words.start, len(bounds.words) - 1] = False
    return action_log_probs(span_logits.masked_fill(~pad_arrays(masks, agent.device), -torch.inf))


def action_index(agent: Agent, lesson: Lesson, bounds: Bounds | None) -> int:
    """An action's column in the log-probabilities. The terminal action is the last."""
    if bounds is None:
        return -1
    start = bounds.start_word - lesson.view.window.words.start
    return start * agent.architecture.max_mention_words + len(bounds.words) - 1


@torch.no_grad()
def act(
    agent: Agent,
    lessons: Sequence[Lesson],
    rng: Random,
    *,
    wrong_reward: float,
    follow_gold: float,
    glance: bool = True,
) -> list[Transition]:
    """One high-level step in each lesson. With chance `follow_gold`, it takes a gold mention."""
    reading = agent.read([lesson.view for lesson in lessons])
    log_probs = judged_log_probs(agent, lessons, reading.span_logits).cpu()
    sampled = torch.multinomial(log_probs.exp(), 1)[:, 0].tolist()
    max_words = agent.architecture.max_mention_words
    chosen: list[list[Proposal]] = []
    for row, (lesson, action) in enumerate(zip(lessons, sampled, strict=True)):
        if rng.random() < follow_gold:
            short = [bounds for bounds in open_mentions(lesson) if len(bounds.words) <= max_words]
            gold_actions = [action_index(agent, lesson, bounds) for bounds in short]
            action = rng.choice(
                [a for a in gold_actions if log_probs[row, a].isfinite()] or [action]
            )
        is_terminal = action == log_probs.shape[1] - 1
        bounds = lesson.view.window.span(*divmod(action, max_words))
        chosen.append([] if is_terminal else [Proposal(bounds)])
    transitions = []
    for lesson, links in zip(
        lessons, _execute(agent, lessons, reading, chosen, glance), strict=True
    ):
        link = links[0] if links else None
        reward = high_level_reward(link, lesson.gold, wrong=wrong_reward)
        transitions.append(Transition(lesson, link, reward))
    return transitions


@torch.no_grad()
def state_values(
    agent: Agent, lessons: Sequence[Lesson], reading: Reading, *, wrong_reward: float, glance: bool
) -> Tensor:
    """`[lessons]`: Eq. 8, from pipeline inference on each lesson's window."""
    proposed = proposals(reading, [lesson.view.window for lesson in lessons])
    values = [
        state_value(torch.tensor([link.credence for link in links]), wrong_reward=wrong_reward)
        for links in _execute(agent, lessons, reading, proposed, glance)
    ]
    return torch.stack(values).to(agent.device)


def _execute(
    agent: Agent,
    lessons: Sequence[Lesson],
    reading: Reading,
    chosen: Sequence[list[Proposal]],
    glance: bool,
) -> list[list[Link]]:
    views = [lesson.view for lesson in lessons]
    places = [(row, option.bounds) for row, options in enumerate(chosen) for option in options]
    # An episode is one window, so gold stands in for the mentions found around it.
    surveys = [view.lookup.survey(view.state, gold.mentions) for view, gold in lessons]
    links = execute(
        agent,
        agent.span_vectors(reading, views, places),
        [Subtask(bounds, surveys[row]) for row, bounds in places],
        [option.logit for options in chosen for option in options],
        glance_first=glance,
    )
    remaining = iter(links)
    return [[next(remaining) for _ in options] for options in chosen]
