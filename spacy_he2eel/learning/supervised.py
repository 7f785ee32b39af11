"""The supervised losses, which `Pipe.update` and every stage of the custom loop share."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spacy_he2eel.agent.agent import Agent, Reading, Subtask, Weighing
from spacy_he2eel.agent.decisions import proposals
from spacy_he2eel.agent.tensors import pad_arrays, scatter_rows
from spacy_he2eel.agent.vector_generator import Queries
from spacy_he2eel.episode.entities import NIL
from spacy_he2eel.episode.gold import GoldMention
from spacy_he2eel.episode.lookup import Candidate
from spacy_he2eel.episode.state import NIL_ENTITY
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.episode.vectors import VECTOR_WIDTH
from spacy_he2eel.learning.lessons import Lesson, Noise, withhold

Losses = dict[str, Tensor]

_MAX_SPURIOUS_PER_WINDOW = 4
_RIVAL_PIECES = 512


class Practice(NamedTuple):
    """The subtasks of a batch of lessons, weighed, with their answers."""

    places: list[tuple[int, Bounds]]  # Each one's lesson and words.
    spans: Tensor  # [subtasks, span width]
    weighing: Weighing
    answers: list[GoldMention]
    targets: Tensor  # [subtasks]: the best outcome on offer, which is NIL where gold is not
    is_right: Tensor  # [outcomes]
    vector_loss: Tensor


def supervised_losses(
    agent: Agent, lessons: Sequence[Lesson], noise: Noise, rng: Random, *, label_smoothing: float
) -> Losses:
    hide_aliases = [rng.random() < noise.drop_span_aliases for _ in lessons]
    reading = agent.read([lesson.view for lesson in lessons], hide_aliases=hide_aliases)
    losses = mention_losses(agent, lessons, reading)
    if practice := practise(agent, lessons, reading, noise, rng):
        weighing = practice.weighing
        names = weighing.by_subtask(weighing.trajectories.step_log_probs.sum(1))
        losses["name"] = _smoothed_loss(names, practice.targets, label_smoothing)
        losses["spelling"] = _spelling_loss(agent, practice)
        losses["discriminator"] = discriminator_loss(practice, label_smoothing=label_smoothing)
        losses["vector"] = practice.vector_loss
    return losses


def open_mentions(lesson: Lesson) -> dict[Bounds, GoldMention]:
    state, window, _ = lesson.view
    return {
        bounds: mention
        for bounds, mention in lesson.gold.mentions.items()
        if bounds.start_word in window.owned and state.is_open(bounds)
    }


def mention_losses(agent: Agent, lessons: Sequence[Lesson], reading: Reading) -> Losses:
    """Whether each legal span is a mention, and each mention's type."""
    max_words = agent.architecture.max_mention_words
    judged = [lesson.gold.judged_spans(lesson.view.window, max_words) for lesson in lessons]
    counted = reading.legal & pad_arrays(judged, agent.device)
    is_mention = torch.zeros(counted.shape)
    typed = {}
    for row, lesson in enumerate(lessons):
        for bounds, mention in open_mentions(lesson).items():
            if len(bounds.words) <= max_words:
                start = bounds.start_word - lesson.view.window.words.start
                is_mention[row, start, len(bounds.words) - 1] = 1
            if mention.label is not None and mention.label in agent.labels:
                typed[row, bounds] = agent.labels.index(mention.label)
    total = functional.binary_cross_entropy_with_logits(
        reading.span_logits[counted], is_mention.to(agent.device)[counted], reduction="sum"
    )
    losses = {"mention": total / max(float(is_mention.sum()), len(lessons))}
    if typed:
        spans = agent.span_vectors(reading, [lesson.view for lesson in lessons], list(typed))
        labels = torch.tensor(list(typed.values()), device=agent.device)
        losses["type"] = functional.cross_entropy(agent.label_logits(spans), labels)
    return losses


def practise(
    agent: Agent, lessons: Sequence[Lesson], reading: Reading, noise: Noise, rng: Random
) -> Practice | None:
    """Weigh the gold mentions, and the agent's spurious ones, for which no outcome is right."""
    views = [lesson.view for lesson in lessons]
    proposed = proposals(reading, [view.window for view in views])
    places, subtasks, answers = [], [], []
    for row, (view, gold) in enumerate(lessons):
        survey = view.lookup.survey(view.state, gold.mentions)
        spurious = [
            proposal.bounds
            for proposal in proposed[row]
            if proposal.bounds not in gold.mentions and gold.judges(proposal.bounds)
        ]
        known = {b: mention for b, mention in open_mentions(lessons[row]).items() if mention.entity}
        known |= dict.fromkeys(spurious[:_MAX_SPURIOUS_PER_WINDOW], GoldMention(None))
        for bounds, answer in known.items():
            places.append((row, bounds))
            subtasks.append(Subtask(bounds, survey))
            answers.append(answer)
    if not subtasks:
        return None
    spans = agent.span_vectors(reading, views, places)
    queries = agent.generate_vectors(spans, subtasks)
    at_a_glance = [rng.random() < noise.glance and task.allows_glance for task in subtasks]
    offered = agent.retrieve(queries, subtasks, at_a_glance)
    found = [
        withhold(candidates, (answer.entity or NIL_ENTITY).id, noise, rng)
        for candidates, answer in zip(offered, answers, strict=True)
    ]
    weighing = agent.weigh(spans, subtasks, queries, agent.with_generated(spans, subtasks, found))
    right = [
        [answer.entity is not None and entity.id == answer.entity.id for entity in entities]
        for answer, entities in zip(answers, weighing.entities, strict=True)
    ]
    targets = [flags.index(True) if any(flags) else len(flags) - 1 for flags in right]
    return Practice(
        places,
        spans,
        weighing,
        answers,
        torch.tensor(targets, device=agent.device),
        torch.tensor([flag for flags in right for flag in flags], device=agent.device),
        _vector_loss(agent, subtasks, answers, queries, offered),
    )


def discriminator_loss(practice: Practice, *, label_smoothing: float = 0.0) -> Tensor:
    """Binary cross-entropy, which Eq. 8 needs, and a softmax in which NIL competes."""
    logits = practice.weighing.credence_logits
    binary = functional.binary_cross_entropy_with_logits(
        logits, practice.is_right.float(), reduction="sum"
    )
    log_probs = practice.weighing.by_subtask(logits).log_softmax(1)
    ranking = _smoothed_loss(log_probs, practice.targets, label_smoothing)
    return binary / len(practice.targets) + ranking


def _smoothed_loss(log_probs: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    present = log_probs.isfinite()
    spread = -log_probs.masked_fill(~present, 0).sum(1) / present.sum(1)
    return (1 - smoothing) * functional.nll_loss(log_probs, targets) + smoothing * spread.mean()


def _vector_loss(
    agent: Agent,
    subtasks: Sequence[Subtask],
    answers: Sequence[GoldMention],
    queries: Queries,
    offered: Sequence[list[Candidate]],
) -> Tensor:
    """The generated vector must be nearer to gold's, found or not, than to any rival's."""
    rows, vectors, is_nil = [], [], []
    for row, (subtask, answer) in enumerate(zip(subtasks, answers, strict=True)):
        if (search := subtask.survey.lookup.search) and answer.entity:
            gold_id = answer.entity.id
            gold = [] if gold_id == NIL else [search.vector(gold_id)]
            rivals = [c.vector for c in offered[row] if c.entity.id != gold_id]
            rows.append(row)
            vectors.append(np.array(gold + rivals, np.float32).reshape(-1, VECTOR_WIDTH))
            is_nil.append(not gold)
    if not rows:
        return queries.vectors.new_zeros(())
    present = pad_arrays([np.ones(len(some), bool) for some in vectors], agent.device)
    chosen = torch.tensor(rows, device=agent.device)
    flat = torch.from_numpy(np.concatenate(vectors)).to(agent.device)
    logits = agent.vector_generator.logits(queries, flat, chosen[present.nonzero()[:, 0]])
    table = torch.cat([scatter_rows(logits, present), queries.nil_logits[chosen, None]], dim=1)
    targets = torch.tensor(is_nil, device=agent.device) * present.shape[1]
    return functional.cross_entropy(table, targets)


def _spelling_loss(agent: Agent, practice: Practice) -> Tensor:
    """Gold names against a sample of the vocabulary: beam search meets pieces no list offers."""
    named = {
        row: answer.entity.name
        for row, answer in enumerate(practice.answers)
        if answer.entity and answer.entity.name
    }
    if not named:
        return practice.spans.new_zeros(())
    table = agent.encoder.piece_table
    roots = practice.weighing.roots.take(torch.tensor(list(named), device=agent.device))
    sample = torch.randint(len(table), (_RIVAL_PIECES,), device=agent.device)
    step_log_probs = agent.name_policy.spell(
        roots,
        agent.tokenizer.names(list(named.values())),
        table,
        rivals=torch.cat([sample, roots.mention[:, 1:].flatten().clamp(min=-1)]),
    )
    # By the piece, or this loss would outweigh the others.
    return -step_log_probs.mean()
