"""Pipeline and hierarchical inference, over many documents at once.

Both run in rounds: propose spans, link them all, and commit some. Pipeline inference is the case of
one round. For a model with a reviser, the last of several is a revision. A reader then reads
the close calls.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import singledispatch
from itertools import chain, count
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.candidates.batch import Document, Spans, likely_mentions
from spacy_he2eel.candidates.lexicon import Array
from spacy_he2eel.candidates.lookup import Lookup
from spacy_he2eel.episode.state import Link, State
from spacy_he2eel.episode.text import Bounds, Window
from spacy_he2eel.inference import high_level
from spacy_he2eel.inference.decisions import best_first, is_close
from spacy_he2eel.inference.high_level import Proposals, View
from spacy_he2eel.inference.low_level import link_spans
from spacy_he2eel.inference.reading import after_reading
from spacy_he2eel.inference.revision import LEAST_LOGIT, revise
from spacy_he2eel.pauses import pause


class Procedure(NamedTuple):
    """`max_rounds=None` is the paper's: one mention for each encoding of a window."""

    max_rounds: int | None
    shortlist_first: bool = False  # The `glance` setting.


class Scoring(NamedTuple):
    """All that the low-level policy was given of a span."""

    document: Document
    vector: Tensor


@dataclass(eq=False)
class Episode:
    """One document on its way through inference, which advances `state`."""

    state: State
    lookup: Lookup
    given: Sequence[Bounds] = ()
    detect: bool = True
    # Spans that a later episode may be given. Their vectors save it from encoding the text again.
    spare: Sequence[Bounds] = ()
    vectors: dict[Bounds, Tensor] = field(default_factory=dict)
    scored: dict[Bounds, Link] = field(default_factory=dict)  # Each likely span's latest link.
    scorings: dict[Bounds, Scoring] | None = None  # Each span's latest, where they are wanted.

    def links_to_revise(self, before: State) -> list[Link]:
        """The links made since the state `before`, and the likely ones that lost to them."""
        made = {x.bounds: x for x in self.state.links.values() if before.is_open(x.bounds)}
        return list((self.scored | made).values())


class OpenWindow(NamedTuple):
    """A window that may still get links, with the episode's spans that start in it."""

    episode: Episode
    window: Window
    given: list[Bounds]
    spare: list[Bounds]


@torch.no_grad()
def infer(agent: Agent, episodes: Sequence[Episode], procedure: Procedure) -> None:
    """Make the episodes' links, and leave them in their states."""
    starts = [episode.state for episode in episodes]
    infer_unread(agent, episodes, procedure)
    if (reader := agent.low_level.reader) and procedure.max_rounds != 1:
        states = [episode.state for episode in episodes]
        with torch.autocast(agent.device.type, enabled=False):
            states = after_reading(reader, starts, states, agent.architecture.margins)
        for episode, state in zip(episodes, states, strict=True):
            episode.state = state


@torch.no_grad()
def infer_unread(agent: Agent, episodes: Sequence[Episode], procedure: Procedure) -> None:
    """As `infer`, as if the model had no reader."""
    if agent.training:
        agent.eval()
    rounds, starts = procedure.max_rounds, [episode.state for episode in episodes]
    # Until the outermost autocast ends, torch keeps the weights that it has cast to bf16.
    with torch.autocast(agent.device.type, enabled=False):
        if agent.low_level.reviser is None or rounds is None or rounds == 1:
            run_rounds(agent, episodes, procedure)
            return
        run_rounds(agent, episodes, procedure._replace(max_rounds=rounds - 1))
    revised = revise(agent, starts, list(map(Episode.links_to_revise, episodes, starts)))
    for episode, before, links in zip(episodes, starts, revised, strict=True):
        episode.scored |= {link.bounds: link for link in links}
        episode.state = _revised(before, episode.state, in_order_of_standing(agent, links), rounds)


@singledispatch
def in_order_of_standing(agent: Agent, links: list[Link]) -> list[Link]:
    """The links that may stand, ordered so that of two that overlap, the first wins."""
    return best_first(links, agent.architecture.margins)


@singledispatch
def run_rounds(agent: Agent, episodes: Sequence[Episode], procedure: Procedure) -> None:
    """Propose and link in rounds, advancing each episode's `state`. No link is revised."""
    if windows := open_windows(episodes):
        if procedure.max_rounds is None:
            _link_one_at_a_time(agent, windows)
        else:
            _link_together(agent, windows, procedure.max_rounds)


def _link_together(agent: Agent, windows: Sequence[OpenWindow], max_rounds: int) -> None:
    """Each round makes the confident links, and the next scores the close calls again."""
    found, margins = read_windows(agent, windows, may_recall=True), agent.architecture.margins
    pending, waiting = np.ones(len(found.views), bool), dict[Episode, list[Link]]()
    for round_number in range(1, max_rounds + 1):
        linked, pending = _link(agent, windows, found, pending, round_number), pending & False
        for episode, by_row in linked.items():
            episode.scored |= {link.bounds: link for link in by_row.values()}
            before = episode.state
            links = best_first([*waiting.get(episode, ()), *by_row.values()], margins)
            standing = list(before.after(links).links.values())[len(before.links) :]
            sure = before.after(link for link in standing if link.score >= margins.confident)
            again = dict[Bounds, int]()
            if len(sure.entity_links) > len(before.entity_links) and round_number < max_rounds:
                close = ((x.bounds, row) for row, x in by_row.items() if is_close(x, margins))
                again = {bounds: row for bounds, row in close if sure.is_open(bounds)}
            for bounds, row in again.items():
                pending[row] = True
                del episode.scored[bounds]
            waiting[episode] = [
                x for x in links if sure.is_open(x.bounds) and x.bounds not in again
            ]
            episode.state = sure if again else sure.after(waiting[episode])
        if not pending.any():
            return
        if agent.architecture.reread:
            found = _reread(agent, windows, found, np.flatnonzero(pending))


def _link_one_at_a_time(agent: Agent, windows: Sequence[OpenWindow]) -> None:
    """Each round encodes a window with all the links so far, and makes its best one."""
    rejected, margins = set[tuple[Episode, Bounds]](), agent.architecture.margins
    for round_number in count(1):
        if not windows:
            return
        found = read_windows(agent, windows, may_recall=round_number == 1)
        spans = [
            (windows[view].episode, Bounds(*bounds))
            for view, bounds in zip(found.views.tolist(), found.bounds.tolist(), strict=True)
        ]
        pending, best = np.array([span not in rejected for span in spans], bool), dict[int, Link]()
        rejected.update(spans)
        for episode, by_row in _link(agent, windows, found, pending, round_number).items():
            episode.scored |= {link.bounds: link for link in by_row.values()}
            views, own = (
                {x.bounds: found.views[row] for row, x in by_row.items()},
                dict[int, Link](),
            )
            for link in best_first(by_row.values(), margins):
                rejected.discard((episode, link.bounds))
                own.setdefault(views[link.bounds], link)
            episode.state = episode.state.after(own.values())
            best |= own
        windows = [window for view, window in enumerate(windows) if view in best]


def open_windows(episodes: Iterable[Episode]) -> list[OpenWindow]:
    """The episodes' windows that have anything to link, in order."""
    opened = []
    for episode in episodes:
        given, spare = _by_window(episode, episode.given), _by_window(episode, episode.spare)
        for parts in zip(episode.state.text.windows, given, spare, strict=True):
            if (window := OpenWindow(episode, *parts)).given or episode.detect:
                opened.append(window)
    return opened


def _by_window(episode: Episode, spans: Sequence[Bounds]) -> list[list[Bounds]]:
    starts: dict[int, list[Bounds]] = {}
    for bounds in spans:
        starts.setdefault(bounds.start_word, []).append(bounds)
    windows = episode.state.text.windows
    if not starts:
        return [[] for _ in windows]
    return [[b for word in window.owned for b in starts.get(word, ())] for window in windows]


def read_windows(agent: Agent, windows: Sequence[OpenWindow], *, may_recall: bool) -> Proposals:
    """Encode the windows, and gather their open given mentions and the policy's proposals.

    Args:
        may_recall: Whether a window with only given mentions goes unencoded, if an earlier episode
            left all their vectors.

    Returns:
        The spans to link, whose `views` are indices of `windows`.
    """
    given = [[b for b in w.given if w.episode.state.is_open(b)] for w in windows]
    recalled, unread, parts = list[tuple[int, Bounds]](), list[int](), list[Proposals]()
    for view, (window, own) in enumerate(zip(windows, given, strict=True)):
        known = window.episode.vectors
        if may_recall and not window.episode.detect and own and all(b in known for b in own):
            recalled += [(view, bounds) for bounds in own]
        else:
            unread.append(view)
    if recalled:
        vectors = torch.stack([windows[view].episode.vectors[b] for view, b in recalled])
        views, bounds = map(np.array, zip(*recalled, strict=True))
        parts.append(Proposals(views, bounds, np.full(len(views), inf, np.float32), vectors))
    if unread:
        chosen = [windows[view] for view in unread]
        asked = [[*windows[view].spare, *given[view]] for view in unread]
        found = high_level.read(agent, _views(chosen), asked, [w.episode.detect for w in chosen])
        is_spare = np.zeros(len(found.views), bool)
        for window, first in zip(chosen, found.views.searchsorted(range(len(chosen))), strict=True):
            for row, span in enumerate(window.spare, first):
                window.episode.vectors.setdefault(span, found.vectors[row])
                is_spare[row] = True
        found = found._replace(views=np.array(unread)[found.views])
        parts.append(found.take(np.flatnonzero(~is_spare)))
    return Proposals.joined(parts)


def _views(windows: Sequence[OpenWindow]) -> list[View]:
    # Detection may not touch the words of a given mention.
    states = {e: e.state.closing(e.given) for e in dict.fromkeys(w.episode for w in windows)}
    return [View(states[w.episode], w.window, w.episode.lookup) for w in windows]


def _reread(
    agent: Agent, windows: Sequence[OpenWindow], found: Proposals, rows: Array
) -> Proposals:
    """`found`, with the vectors of `rows`, `[rows]`, encoded again with the links written in."""
    asked = dict[int, list[Bounds]]()
    for view, bounds in zip(found.views[rows].tolist(), found.bounds[rows].tolist(), strict=True):
        asked.setdefault(view, []).append(Bounds(*bounds))
    views = _views([windows[view] for view in asked])
    fresh = high_level.read(agent, views, list(asked.values()), [False] * len(asked)).vectors
    places = torch.from_numpy(rows).to(fresh.device)
    return found._replace(vectors=found.vectors.index_copy(0, places, fresh))


def by_episode(windows: Sequence[OpenWindow], views: Array) -> dict[Episode, Array]:
    """Each episode's rows, `[rows]`, in `views`, `[spans]`: rising indices of `windows`."""
    fences, rows = (
        views.searchsorted(range(len(windows) + 1)).tolist(),
        dict[Episode, list[range]](),
    )
    for window, start, stop in zip(windows, fences, fences[1:], strict=False):
        rows.setdefault(window.episode, []).append(range(start, stop))
    return {episode: np.fromiter(chain(*own), np.int64) for episode, own in rows.items()}


def _link(
    agent: Agent, windows: Sequence[OpenWindow], found: Proposals, pending: Array, round_number: int
) -> dict[Episode, dict[int, Link]]:
    """Link the rows of `found` that are flagged in `pending`, `[spans]`.

    Returns:
        For each episode with such rows, the links of the likely mentions, by row.
    """
    episodes, documents, sizes = list[Episode](), list[Document](), list[int]()
    for episode, own in by_episode(windows, found.views).items():
        if pending[own].any():
            pause()
            sizes.append(int(pending[own].sum()))
            own = own[episode.state.are_open(found.bounds[own])]
            bounds, logits = found.bounds[own], found.logits[own]
            mentions = likely_mentions(episode.lookup, bounds, logits)
            documents.append(Document(episode.lookup, episode.state, mentions, bounds, logits))
            episodes.append(episode)
    linked = {episode: dict[int, Link]() for episode in episodes}
    if episodes:
        owners, rows = np.arange(len(sizes)).repeat(sizes), np.flatnonzero(pending)
        spans = Spans.of(documents, owners, (chosen := found.take(rows)).bounds)
        keep_scorings(episodes, spans, chosen.vectors)
        for row, link in link_spans(agent, chosen.vectors, spans, least_logit=LEAST_LOGIT).items():
            linked[episodes[owners[row]]][int(rows[row])] = link._replace(round_number=round_number)
    return linked


def keep_scorings(episodes: Sequence[Episode], spans: Spans, vectors: Tensor) -> None:
    """Where they are wanted. Each document has an episode. `vectors` is `[spans, span width]`."""
    for owner, episode in enumerate(episodes):
        if episode.scorings is not None:
            for row in np.flatnonzero(spans.owners == owner).tolist():
                scoring = Scoring(spans.documents[owner], vectors[row])
                episode.scorings[Bounds(*spans.bounds[row].tolist())] = scoring


def _revised(before: State, made: State, ranked: list[Link], round_number: int) -> State:
    """The links that stand as they were keep their order. The rest are this round's."""
    standing = {
        x.bounds: x for x in before.after(ranked).links.values() if before.is_open(x.bounds)
    }
    kept = [
        standing.pop(old.bounds)
        for old in made.links.values()
        if old.bounds in standing and standing[old.bounds].entity.id == old.entity.id
    ]
    return before.after(
        [*kept, *(x._replace(round_number=round_number) for x in standing.values())]
    )
