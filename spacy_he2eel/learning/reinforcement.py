"""Algorithm 1: hierarchical policy optimisation."""

import copy
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from statistics import fmean

import torch
from torch import Tensor, nn

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.encoder import Encoding
from spacy_he2eel.episode.gold import low_level_return
from spacy_he2eel.inference.batching import in_halves_if_need_be
from spacy_he2eel.inference.high_level import SpanScores, score_spans
from spacy_he2eel.learning.equations import actor_loss, advantage, entropy, off_policy_loss
from spacy_he2eel.learning.gradients import add_gradients
from spacy_he2eel.learning.judging import Judged, Labels, judge, labels_of
from spacy_he2eel.learning.rollout import (
    Transition,
    act,
    action_index,
    judged_log_probs,
    state_values,
)
from spacy_he2eel.learning.samples import Noise, Sample
from spacy_he2eel.learning.supervised import Losses, link_losses, mention_losses

Figures = dict[str, float]


@dataclass(frozen=True)
class Algorithm:
    discount: float = 0.99
    wrong_link_reward: float = -1.0
    wrong_name_reward: float = -0.001
    memory_size: int = 10_000
    batch_size: int = 4
    parallel_episodes: int = 4
    max_episode_steps: int = 0
    follow_gold: float = 0.0
    actor_rate: float = 1.0
    low_level_rate: float = 1.0
    mention_loss_weight: float = 1.0
    max_importance_ratio: float = 2.0


class PolicyOptimisation:
    """Plays episodes, one window each, and turns replayed transitions into gradients."""

    def __init__(self, agent: Agent, algorithm: Algorithm, noise: Noise) -> None:
        self._agent, self._algorithm, self._noise = agent, algorithm, noise
        # Of names. Among a span's outcomes, the behaviour policy is uniform.
        self._imitator = copy.deepcopy(agent.low_level.name_generator)
        self.behaviour_policy = self._imitator or nn.Module()
        self.start_afresh()

    def start_afresh(self) -> None:
        """Empty the replay memory, and drop the running episodes."""
        self._replay = deque[Transition](maxlen=self._algorithm.memory_size)
        self._episodes: list[tuple[Sample, int]] = []

    def step(self, starts: Iterator[Sample], rng: Random) -> tuple[Figures, Figures]:
        """Lines 5 to 13: act once in each running episode, and learn from replayed transitions.

        Gradients are added to the parameters, and the caller steps the optimizer.

        Args:
            starts: An endless supply of first states, for new episodes.

        Returns:
            The losses whose gradients it added, and other figures to log, both by name.
        """
        agent, algorithm = self._agent, self._algorithm
        # Dropout would put noise between the two values whose difference is the advantage.
        agent.eval()
        fresh = self._play(starts, rng)
        self._replay.extend(fresh)
        figures = {"reward": sum(transition.reward for transition in fresh) / len(fresh)}

        update_actor = rng.random() < algorithm.actor_rate
        update_low_level = rng.random() < algorithm.low_level_rate
        if not (update_actor or update_low_level):
            return {}, figures
        actor_figures: list[Figures] = []

        def losses_of(part: Sequence[Transition]) -> Losses:
            samples, losses = [transition.sample for transition in part], Losses()
            scores = score_spans(agent, [sample.view for sample in samples])
            labels = labels_of(samples, agent.architecture.max_mention_words)
            if update_actor:
                losses["actor"], its_figures = self._actor_loss(part, scores, labels)
                actor_figures.append(its_figures)
            if update_low_level and (
                found := judge(agent, samples, scores, labels, self._noise, rng)
            ):
                losses |= self._off_policy_losses(found) | link_losses(agent, scores, labels, found)
            if algorithm.mention_loss_weight:
                for name, loss in mention_losses(agent, samples, scores, labels).items():
                    losses[name] = algorithm.mention_loss_weight * loss
            return losses

        batch = rng.sample(self._replay, min(algorithm.batch_size, len(self._replay)))
        losses = add_gradients([agent, self.behaviour_policy], losses_of, batch)
        for name in actor_figures[0] if actor_figures else ():
            figures[name] = fmean(part[name] for part in actor_figures)
        return losses, figures

    def _play(self, starts: Iterator[Sample], rng: Random) -> list[Transition]:
        algorithm = self._algorithm
        while len(self._episodes) < algorithm.parallel_episodes:
            self._episodes.append((next(starts), 0))
        act_in = partial(
            act,
            self._agent,
            rng=rng,
            wrong_reward=algorithm.wrong_link_reward,
            follow_gold=algorithm.follow_gold,
        )
        transitions = in_halves_if_need_be(act_in, [sample for sample, _ in self._episodes])
        self._episodes = [
            (following, steps + 1)
            for transition, (_, steps) in zip(transitions, self._episodes, strict=True)
            if (following := transition.next_sample()) and steps + 1 != algorithm.max_episode_steps
        ]
        return transitions

    def values(self, samples: Sequence[Sample], span_scores: SpanScores) -> Tensor:
        """Eq. 8: the value of each sample's state, `[samples]`, given its spans' scores."""
        wrong_reward = self._algorithm.wrong_link_reward
        return state_values(self._agent, samples, span_scores, wrong_reward=wrong_reward)

    def advantages(self, rewards: Tensor, values: Tensor, next_values: Tensor) -> Tensor:
        """The bracket of Eq. 7. All are `[transitions]`."""
        return advantage(rewards, values, next_values, discount=self._algorithm.discount)

    def _actor_loss(
        self, batch: Sequence[Transition], span_scores: SpanScores, labels: Labels
    ) -> tuple[Tensor, Figures]:
        """Line 11. It moves the mention head alone: its noise would unsettle the encoder."""
        agent, samples = self._agent, [transition.sample for transition in batch]
        values = self.values(samples, span_scores)
        next_values = torch.zeros_like(values)
        following = {row: sample for row, t in enumerate(batch) if (sample := t.next_sample())}
        if following:
            with torch.no_grad():
                next_span_scores = score_spans(
                    agent, [sample.view for sample in following.values()]
                )
                next_values[list(following)] = self.values(
                    list(following.values()), next_span_scores
                )
        rewards = values.new_tensor([transition.reward for transition in batch])
        advantages = self.advantages(rewards, values, next_values)

        encoding = Encoding(*(tensor.detach() for tensor in span_scores.encoding))
        span_logits, _ = agent.high_level(encoding, span_scores.evidence, span_scores.legal)
        log_probs = judged_log_probs(span_logits, labels)
        actions = [action_index(agent, t.sample, t.link.bounds if t.link else None) for t in batch]
        figures = {
            "value": values.mean().item(),
            "advantage": advantages.mean().item(),
            "entropy": entropy(log_probs.detach()).mean().item(),
        }
        return actor_loss(log_probs[range(len(batch)), actions], advantages), figures

    def _off_policy_losses(self, judged: Judged) -> Losses:
        """Line 12. The candidates are the offline trajectories: a choice, and any name's pieces."""
        reading, algorithm = judged.scores.reading, self._algorithm
        outcomes, names = reading.outcomes, reading.names
        returns = judged.scores.logits.new_tensor(
            [low_level_return(right, wrong=algorithm.wrong_name_reward) for right in judged.is_gold]
        )

        def loss(steps: Tensor, behaviour: Tensor) -> Tensor:
            cap = algorithm.max_importance_ratio
            return off_policy_loss(steps, behaviour, returns, max_ratio=cap) / len(outcomes.sizes)

        choices = reading.table(judged.scores.logits).log_softmax(1)[reading.present]
        uniform = -reading.present.sum(1).log()[reading.inputs.owners]
        losses = {"choice": loss(choices[:, None], uniform[:, None])}
        if names is not None and self._imitator is not None:
            roots = self._imitator.begin(reading.inputs.spans.detach(), names.mentions)
            table = self._agent.encoder.piece_table
            behaviour, _ = self._imitator.follow(roots, names.pieces, outcomes.owners, table)
            losses["name"] = loss(names.trajectories.step_log_probs, behaviour)
            losses["behaviour"] = -behaviour.sum(1).mean()
        return losses
