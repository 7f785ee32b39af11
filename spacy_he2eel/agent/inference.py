"""Pipeline and hierarchical inference, over many documents at once.

Both run in rounds: encode the open windows, propose mentions, link them, commit some. Pipeline
inference is the case of one round.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import torch
from torch import Tensor

from spacy_he2eel.agent.agent import Agent, Subtask, View
from spacy_he2eel.agent.batching import batch_by_pieces, in_halves_if_need_be
from spacy_he2eel.agent.decisions import Proposal, execute, proposals, without_overlaps
from spacy_he2eel.episode.lookup import Lookup
from spacy_he2eel.episode.state import Link, State
from spacy_he2eel.episode.text import Bounds, Window

# A link scored this high is committed without waiting to see the others.
_CONFIDENT = 0.9
BATCH_PIECES = {"cpu": 1536, "cuda": 32768}


class Procedure(NamedTuple):
    """`max_rounds=None` is the paper's: one mention for each encoding of a window."""

    max_rounds: int | None
    glance_first: bool = True


@dataclass(eq=False)
class Episode:
    """One document on its way through inference, which advances `state`."""

    state: State
    lookup: Lookup
    given: Sequence[Bounds] = ()
    detect: bool = True


@dataclass(eq=False)
class _OpenWindow:
    episode: Episode
    window: Window
    given: list[Bounds]
    proposed: dict[Proposal, Tensor] = field(default_factory=dict)
    linked: list[Link] = field(default_factory=list)


@torch.no_grad()
def infer(agent: Agent, episodes: Sequence[Episode], procedure: Procedure) -> None:
    if agent.training:
        agent.eval()
    # Until the outermost autocast ends, torch keeps the weights that it has cast to bf16.
    with torch.autocast(agent.device.type, enabled=False):
        _run_rounds(agent, episodes, procedure)


def _run_rounds(agent: Agent, episodes: Sequence[Episode], procedure: Procedure) -> None:
    max_rounds = procedure.max_rounds
    work = {episode: _open_windows(episode) for episode in episodes}
    for round_number in count(1):
        work = {episode: windows for episode, windows in work.items() if windows}
        if not work:
            return
        _propose(agent, [window for windows in work.values() for window in windows])
        _link(agent, work, procedure)
        for episode, windows in work.items():
            chosen = [
                link._replace(round_number=round_number)
                for window in windows
                for link in (window.linked if round_number == max_rounds else _surest(window))
            ]
            episode.state = episode.state.after(chosen)
            work[episode] = [
                window
                for window in windows
                if (window.proposed if max_rounds is None else _holds_doubt(window))
            ]


def _open_windows(episode: Episode) -> list[_OpenWindow]:
    given = {bounds.start_word: bounds for bounds in episode.given}
    windows = [
        _OpenWindow(episode, window, [given[word] for word in window.owned if word in given])
        for window in episode.state.text.windows
    ]
    return [window for window in windows if episode.detect or window.given]


def _propose(agent: Agent, windows: Sequence[_OpenWindow]) -> None:
    # Detection may not touch the words of a given mention.
    episodes = dict.fromkeys(window.episode for window in windows)
    states = {episode: episode.state.closing(episode.given) for episode in episodes}
    views = [View(states[w.episode], w.window, w.episode.lookup) for w in windows]

    def read(batch: Sequence[int]) -> list[None]:
        batch_views = [views[index] for index in batch]
        reading = agent.read(batch_views)
        detected = proposals(reading, [view.window for view in batch_views])
        found = []
        for row, index in enumerate(batch):
            window, episode = windows[index], windows[index].episode
            given = [Proposal(bounds) for bounds in window.given if episode.state.is_open(bounds)]
            found += [(row, option) for option in given + (detected[row] if episode.detect else [])]
            window.proposed = {}
        vectors = agent.span_vectors(reading, batch_views, [(row, p.bounds) for row, p in found])
        for (row, proposal), vector in zip(found, vectors, strict=True):
            windows[batch[row]].proposed[proposal] = vector
        return []

    for batch in batch_by_pieces(agent, views, BATCH_PIECES[agent.device.type]):
        in_halves_if_need_be(read, batch)


def _link(agent: Agent, work: dict[Episode, list[_OpenWindow]], procedure: Procedure) -> None:
    jobs = []
    for episode, windows in work.items():
        # Neighbouring windows may propose mentions that overlap.
        kept = dict.fromkeys(without_overlaps(p for window in windows for p in window.proposed))
        survey = episode.lookup.survey(episode.state, [proposal.bounds for proposal in kept])
        for window in windows:
            window.linked = []
            options = [proposal for proposal in window.proposed if proposal in kept]
            for proposal in options[: None if procedure.max_rounds else 1]:
                jobs.append((window, proposal, Subtask(proposal.bounds, survey)))
    if not jobs:
        return
    spans = torch.stack([window.proposed[proposal] for window, proposal, _ in jobs])
    subtasks, logits = [job[2] for job in jobs], [job[1].logit for job in jobs]
    links = execute(agent, spans, subtasks, logits, glance_first=procedure.glance_first)
    for (window, _, _), link in zip(jobs, links, strict=True):
        window.linked.append(link)


def _surest(window: _OpenWindow) -> list[Link]:
    """The confident links, or failing that the best one, so that every round makes progress."""
    ranked = sorted(window.linked, key=lambda link: -link.score)
    return [link for link in ranked if link.score >= _CONFIDENT] or ranked[:1]


def _holds_doubt(window: _OpenWindow) -> bool:
    return any(window.episode.state.is_open(link.bounds) for link in window.linked)
