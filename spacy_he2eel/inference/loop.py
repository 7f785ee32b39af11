"""Pipeline and hierarchical inference, over many documents at once.

Both run in rounds: encode the open windows, propose mentions, link them, commit some. Pipeline
inference is the case of one round. For a model with a reviser, the last of several is a revision.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from math import inf
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.encoder import BATCH_PIECES
from spacy_he2eel.candidates.document import in_context, prepare_matches
from spacy_he2eel.candidates.lookup import Lookup, Subtask
from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.state import Link, State, marked_length
from spacy_he2eel.episode.text import Bounds, Window
from spacy_he2eel.evidence.links import link_evidence
from spacy_he2eel.inference import decisions, steps
from spacy_he2eel.inference.decisions import POLICY_ALONE, Proposal, Rule
from spacy_he2eel.inference.revision import revise
from spacy_he2eel.inference.steps import View
from spacy_he2eel.pauses import pause

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# A link scored this high needs neither a longer list of candidates nor to see the other links.
_CONFIDENT = 0.9
# The low-level policy's states outgrow a CPU's caches sooner.
_SUBTASKS_AT_ONCE, _NAMED_AT_ONCE = 1024, 128


class Procedure(NamedTuple):
    """`max_rounds=None` is the paper's: one mention for each encoding of a window."""

    max_rounds: int | None
    shortlist_first: bool = True
    rule: Rule = POLICY_ALONE


@dataclass(eq=False)
class Episode:
    """One document on its way through inference, which advances `state`."""

    state: State
    lookup: Lookup
    given: Sequence[Bounds] = ()
    detect: bool = True
    rejected: set[Bounds] = field(default_factory=set)
    # Where the links decide: every span proposed, and the links that wait for the last round.
    proposals: dict[Bounds, float] = field(default_factory=dict)
    waiting: list[Link] = field(default_factory=list)
    scored: dict[Bounds, Link] = field(default_factory=dict)  # Each span's latest.
    # Spans that a later episode may be given. Their vectors save it from encoding the text again.
    spare: Sequence[Bounds] = ()
    vectors: dict[Bounds, Tensor] = field(default_factory=dict)

    def links_to_revise(self, before: State, rule: Rule) -> list[Link]:
        """Those made since `before` and, where the links decide, those that lost to them."""
        made = {x.bounds: x for x in self.state.links.values() if before.is_open(x.bounds)}
        return list((self.scored | made if rule.links_decide else made).values())


@dataclass(eq=False)
class _OpenWindow:
    episode: Episode
    window: Window
    given: list[Bounds]
    spare: list[Bounds]
    proposed: dict[Proposal, Tensor] = field(default_factory=dict)
    linked: list[Link] = field(default_factory=list)
    is_encoded: bool = False  # Its proposals' vectors stand.


@torch.no_grad()
def infer(agent: Agent, episodes: Sequence[Episode], procedure: Procedure) -> None:
    if agent.training:
        agent.eval()
    rounds, rule = procedure.max_rounds, procedure.rule
    if agent.reviser is None or rounds is None or rounds == 1:
        _run_rounds(agent, episodes, procedure)
        return
    starts = [episode.state for episode in episodes]
    _run_rounds(agent, episodes, procedure._replace(max_rounds=rounds - 1))
    for episode, before in zip(episodes, starts, strict=True):
        links = revise(agent, before, episode.links_to_revise(before, rule))
        episode.state = _revised(before, episode.state, rule.rank(links), rounds)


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


def _run_rounds(agent: Agent, episodes: Sequence[Episode], procedure: Procedure) -> None:
    work = {episode: _open_windows(episode) for episode in episodes}
    commit = _select if procedure.rule.links_decide and procedure.max_rounds else _commit
    # Until the outermost autocast ends, torch keeps the weights that it has cast to bf16.
    with torch.autocast(agent.encoder.device.type, enabled=False):
        for round_number in count(1):
            if not (work := {episode: windows for episode, windows in work.items() if windows}):
                return
            unread = [w for windows in work.values() for w in windows if not w.is_encoded]
            _propose(agent, unread, procedure.rule)
            _link(agent, work, procedure)
            work = {e: commit(e, windows, round_number, procedure) for e, windows in work.items()}


@torch.no_grad()
def link_spans(
    agent: Agent, spans: Tensor, subtasks: Sequence[Subtask], *, shortlist_first: bool
) -> list[Link]:
    """Any spans, each by itself. Most are settled by a shortlist, and the rest get a search."""
    if not subtasks:
        return []
    all_queries, links = steps.generate_queries(agent, spans, subtasks), dict[int, Link]()

    def link(rows: Sequence[int], *, shortlisted: bool) -> list[Link]:
        chosen, tasks = torch.tensor(rows, device=spans.device), [subtasks[row] for row in rows]
        vectors, queries = spans[chosen], all_queries.take(chosen)
        found = steps.find_candidates(tasks, queries, [shortlisted] * len(tasks))
        candidates = steps.with_generated(agent, vectors, tasks, found)
        evidence = link_evidence(tasks, candidates, agent.architecture.link_features)
        scores = steps.score_candidates(agent, vectors, tasks, queries, candidates, evidence)
        return decisions.best_links(agent, vectors, tasks, scores)

    def link_all(rows: list[int], *, shortlisted: bool) -> None:
        size = _SUBTASKS_AT_ONCE if agent.selector or spans.is_cuda else _NAMED_AT_ONCE
        for chunk in (rows[start : start + size] for start in range(0, len(rows), size)):
            pause()
            made = in_halves_if_need_be(partial(link, shortlisted=shortlisted), chunk)
            links.update(zip(chunk, made, strict=True))

    rows = range(len(subtasks))
    if shortlist_first:
        link_all([row for row in rows if steps.has_shortlist(subtasks[row])], shortlisted=True)
    # After a shortlist, NIL means only that it is none of those few.
    settled = {r for r, made in links.items() if made.entity.id != NIL and made.score >= _CONFIDENT}
    link_all([row for row in rows if row not in settled], shortlisted=False)
    return [links[row] for row in rows]


def _open_windows(episode: Episode) -> list[_OpenWindow]:
    given, spare = _by_window(episode, episode.given), _by_window(episode, episode.spare)
    windows = map(partial(_OpenWindow, episode), episode.state.text.windows, given, spare)
    opened = [window for window in windows if episode.detect or window.given]
    for window in () if episode.detect else opened:
        if all(bounds in episode.vectors for bounds in window.given):
            window.proposed = {Proposal(b): episode.vectors[b] for b in window.given}
            window.is_encoded = True
    return opened


def _by_window(episode: Episode, spans: Sequence[Bounds]) -> list[list[Bounds]]:
    starts: dict[int, list[Bounds]] = {}
    for bounds in spans:
        starts.setdefault(bounds.start_word, []).append(bounds)
    windows = episode.state.text.windows
    return [[b for word in window.owned for b in starts.get(word, ())] for window in windows]


def _propose(agent: Agent, windows: Sequence[_OpenWindow], rule: Rule) -> None:
    # Detection may not touch the words of a given mention.
    episodes = dict.fromkeys(window.episode for window in windows)
    states = {episode: episode.state.closing(episode.given) for episode in episodes}
    views = [View(states[w.episode], w.window, w.episode.lookup) for w in windows]

    def propose(batch: Sequence[int]) -> list[None]:
        scores = steps.score_spans(agent, [views[index] for index in batch])
        detected, found = rule.propose(scores), []
        for row, index in enumerate(batch):
            window, episode = windows[index], windows[index].episode
            given = [Proposal(bounds) for bounds in window.given if episode.state.is_open(bounds)]
            found += [(row, option) for option in given + (detected[row] if episode.detect else [])]
            window.proposed = {}
        vectors = steps.span_vectors(agent, scores, [(row, p.bounds) for row, p in found])
        for (row, proposal), vector in zip(found, vectors, strict=True):
            windows[batch[row]].proposed[proposal] = vector
        spare = [(row, b) for row, index in enumerate(batch) for b in windows[index].spare]
        vectors = steps.span_vectors(agent, scores, spare)
        for (row, bounds), vector in zip(spare, vectors, strict=True):
            windows[batch[row]].episode.vectors.setdefault(bounds, vector)
        return []

    for batch in batch_by_pieces(agent, views, BATCH_PIECES[agent.encoder.device.type]):
        pause()
        in_halves_if_need_be(propose, batch)


def _link(agent: Agent, work: dict[Episode, list[_OpenWindow]], procedure: Procedure) -> None:
    jobs, subtasks = [], []
    everywhere = (w for windows in work.values() for w in windows)
    prepare_matches((w.episode.lookup, p.bounds) for w in everywhere for p in w.proposed)
    for episode, windows in work.items():
        pause()
        # Neighbouring windows may propose mentions that overlap.
        kept = dict.fromkeys(procedure.rule.prune([p for w in windows for p in w.proposed]))
        chosen, rule = [], procedure.rule
        one_each = procedure.max_rounds is None and not rule.links_decide
        for window in windows:
            window.linked = []
            options = [p for p in window.proposed if p in kept and p.bounds not in episode.rejected]
            chosen += [(window, p) for p in options[: 1 if one_each else None]]
        if chosen:
            mentions, spans = [p.bounds for p in kept], [p.bounds for _, p in chosen]
            logits = dict(list(kept))
            if rule.links_decide:
                logits = {
                    b: x for b, x in episode.proposals.items() if episode.state.is_open(b)
                } | logits
                mentions = decisions.likely_mentions(episode.lookup, logits.items())
                episode.proposals = logits
            subtasks += in_context(episode.lookup, episode.state, mentions, spans, logits)
            jobs += chosen
    pause()
    if jobs:
        vectors = torch.stack([window.proposed[proposal] for window, proposal in jobs])
        links = link_spans(agent, vectors, subtasks, shortlist_first=procedure.shortlist_first)
        for (window, proposal), link in zip(jobs, links, strict=True):
            is_selected = procedure.rule.links_decide and proposal.logit < inf
            logit = link.mention_logit if is_selected else proposal.logit
            window.linked.append(decisions.as_mention(link, logit))


def _commit(
    episode: Episode, windows: list[_OpenWindow], round_number: int, procedure: Procedure
) -> list[_OpenWindow]:
    """Write this round's links into the state. Returns the windows that need another round."""
    is_last, rule = round_number == procedure.max_rounds, procedure.rule
    for window in windows:
        window.is_encoded = False  # The next round reads this one's links.
    for window in windows if rule.links_decide else ():
        kept = rule.rank(window.linked)
        episode.rejected |= {x.bounds for x in window.linked} - {x.bounds for x in kept}
        window.linked = kept[:1]
    links = [link for w in windows for link in (w.linked if is_last else _surest(w.linked))]
    made = (link._replace(round_number=round_number) for link in rule.rank(links))
    episode.state = state = episode.state.after(made)
    if procedure.max_rounds is None:
        return [w for w in windows if (w.linked if rule.links_decide else w.proposed)]
    return [w for w in windows if any(state.is_open(link.bounds) for link in w.linked)]


def _select(
    episode: Episode, windows: list[_OpenWindow], round_number: int, procedure: Procedure
) -> list[_OpenWindow]:
    """Likewise where the links decide. Only the close calls are linked again.

    The selector sees the new links in its evidence, and gains nothing from encoding them.
    """
    made = [x._replace(round_number=round_number) for window in windows for x in window.linked]
    episode.scored |= {link.bounds: link for link in made}
    before, links = episode.state, procedure.rule.rank([*episode.waiting, *made])
    standing = list(before.after(links).links.values())[len(before.links) :]
    sure = before.after(link for link in standing if link.score >= _CONFIDENT)
    has_news = len(sure.entity_links) > len(before.entity_links)
    close = (x.bounds for w in windows for x in w.linked if decisions.is_close(x))
    again = set(
        filter(sure.is_open, close if has_news and round_number != procedure.max_rounds else ())
    )
    episode.waiting = [x for x in links if sure.is_open(x.bounds) and x.bounds not in again]
    episode.state = sure if again else sure.after(episode.waiting)
    for window in windows:
        window.proposed = {p: vector for p, vector in window.proposed.items() if p.bounds in again}
        window.is_encoded = True
    return [window for window in windows if window.proposed]


def _surest(links: list[Link]) -> list[Link]:
    """The confident links, or failing that the best one, so that every round makes progress."""
    ranked = sorted(links, key=lambda link: -link.score)
    return [link for link in ranked if link.score >= _CONFIDENT] or ranked[:1]


def batch_by_pieces(agent: Agent, views: Sequence[View], max_pieces: int) -> list[list[int]]:
    lengths = [marked_length(view.state, view.window, agent.frame) for view in views]
    return batch_by_length(lengths, max_pieces)


def batch_by_length(lengths: Sequence[int], max_pieces: int) -> list[list[int]]:
    """Indices, in batches of at most `max_pieces` with padding, or of one."""
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if not batches or (len(batches[-1]) + 1) * lengths[index] > max_pieces:
            batches.append([])
        batches[-1].append(index)
    return batches


def in_halves_if_need_be(
    run: Callable[[Sequence[_Item]], list[_Result]], batch: Sequence[_Item]
) -> list[_Result]:
    """Split a batch for which the GPU has no room, and join the halves' results."""
    try:
        return run(batch)
    except torch.OutOfMemoryError:
        if len(batch) == 1:
            raise
    # Out here, the traceback no longer keeps the failed attempt's tensors alive.
    middle = len(batch) // 2
    return in_halves_if_need_be(run, batch[:middle]) + in_halves_if_need_be(run, batch[middle:])
