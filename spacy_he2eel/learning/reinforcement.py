"""Algorithm 1: hierarchical policy optimisation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from statistics import fmean

import torch
from torch import Tensor

from spacy_he2eel.agent.agent import Agent, Reading
from spacy_he2eel.agent.batching import in_halves_if_need_be
from spacy_he2eel.agent.encoder import Encoding
from spacy_he2eel.agent.name_policy import NamePolicy
from spacy_he2eel.episode.gold import low_level_return
from spacy_he2eel.learning.equations import actor_loss, advantage, entropy, off_policy_loss
from spacy_he2eel.learning.gradients import add_gradients
from spacy_he2eel.learning.lessons import Lesson, Noise
from spacy_he2eel.learning.replay import ReplayMemory
from spacy_he2eel.learning.rollout import (
    Transition,
    act,
    action_index,
    judged_log_probs,
    state_values,
)
from spacy_he2eel.learning.supervised import (
    Losses,
    Practice,
    discriminator_loss,
    mention_losses,
    practise,
)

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
        self.behaviour_policy: NamePolicy = agent.new_name_policy().to(agent.device)
        self._glance = noise.glance > 0
        self.start_afresh()

    def start_afresh(self) -> None:
        """With no transitions remembered, and no episodes running."""
        self._memory = ReplayMemory(self._algorithm.memory_size)
        self._episodes: list[tuple[Lesson, int]] = []

    def step(self, starts: Iterator[Lesson], rng: Random) -> tuple[Figures, Figures]:
        """Lines 5 to 13, for each running episode, up to the optimiser's step.

        Returns the losses whose gradients it added, and other figures to log.
        """
        agent, algorithm = self._agent, self._algorithm
        # Dropout would put noise between the two values whose difference is the advantage.
        agent.eval()
        fresh = self._play(starts, rng)
        self._memory.add(fresh)
        figures = {"reward": sum(transition.reward for transition in fresh) / len(fresh)}

        update_actor = rng.random() < algorithm.actor_rate
        update_low_level = rng.random() < algorithm.low_level_rate
        if not (update_actor or update_low_level):
            return {}, figures
        actor_figures: list[Figures] = []

        def losses_of(part: Sequence[Transition]) -> Losses:
            lessons, losses = [transition.lesson for transition in part], Losses()
            reading = agent.read([lesson.view for lesson in lessons])
            if update_actor:
                losses["actor"], its_figures = self._actor_loss(part, reading)
                actor_figures.append(its_figures)
            if update_low_level and (found := practise(agent, lessons, reading, self._noise, rng)):
                losses |= self._low_level_losses(found)
            if algorithm.mention_loss_weight:
                for name, loss in mention_losses(agent, lessons, reading).items():
                    losses[name] = algorithm.mention_loss_weight * loss
            return losses

        batch = self._memory.sample(algorithm.batch_size, rng)
        losses = add_gradients([agent, self.behaviour_policy], losses_of, batch)
        for name in actor_figures[0] if actor_figures else ():
            figures[name] = fmean(part[name] for part in actor_figures)
        return losses, figures

    def _play(self, starts: Iterator[Lesson], rng: Random) -> list[Transition]:
        algorithm = self._algorithm
        while len(self._episodes) < algorithm.parallel_episodes:
            self._episodes.append((next(starts), 0))
        act_in = partial(
            act,
            self._agent,
            rng=rng,
            wrong_reward=algorithm.wrong_link_reward,
            follow_gold=algorithm.follow_gold,
            glance=self._glance,
        )
        transitions = in_halves_if_need_be(act_in, [lesson for lesson, _ in self._episodes])
        self._episodes = [
            (following, steps + 1)
            for transition, (_, steps) in zip(transitions, self._episodes, strict=True)
            if (following := transition.next_lesson()) and steps + 1 != algorithm.max_episode_steps
        ]
        return transitions

    def values(self, lessons: Sequence[Lesson], reading: Reading) -> Tensor:
        wrong_reward = self._algorithm.wrong_link_reward
        return state_values(
            self._agent, lessons, reading, wrong_reward=wrong_reward, glance=self._glance
        )

    def advantages(self, rewards: Tensor, values: Tensor, next_values: Tensor) -> Tensor:
        return advantage(rewards, values, next_values, discount=self._algorithm.discount)

    def _actor_loss(self, batch: Sequence[Transition], reading: Reading) -> tuple[Tensor, Figures]:
        """Line 11. It moves the mention head alone: its noise would unsettle the encoder."""
        agent, lessons = self._agent, [transition.lesson for transition in batch]
        values = self.values(lessons, reading)
        next_values = torch.zeros_like(values)
        following = {row: lesson for row, t in enumerate(batch) if (lesson := t.next_lesson())}
        if following:
            with torch.no_grad():
                next_reading = agent.read([lesson.view for lesson in following.values()])
                next_values[list(following)] = self.values(list(following.values()), next_reading)
        rewards = values.new_tensor([transition.reward for transition in batch])
        advantages = self.advantages(rewards, values, next_values)

        encoding = Encoding(*(tensor.detach() for tensor in reading.encoding))
        span_logits = agent.mention_policy(encoding, reading.evidence, reading.legal)
        span_logits = agent.mention_policy.reconsider(span_logits, reading.recollection)
        log_probs = judged_log_probs(agent, lessons, span_logits)
        actions = [action_index(agent, t.lesson, t.link.bounds if t.link else None) for t in batch]
        figures = {
            "value": values.mean().item(),
            "advantage": advantages.mean().item(),
            "entropy": entropy(log_probs.detach()).mean().item(),
        }
        return actor_loss(log_probs[range(len(batch)), actions], advantages), figures

    def _low_level_losses(self, practice: Practice) -> Losses:
        """Line 12. The candidates are the offline trajectories, which π_β learns to imitate."""
        weighing, algorithm = practice.weighing, self._algorithm
        roots = self.behaviour_policy.begin(practice.spans.detach(), weighing.mentions)
        behaviour = self.behaviour_policy.follow(
            roots, weighing.names, weighing.owners, self._agent.encoder.piece_table
        ).step_log_probs
        returns = [
            low_level_return(is_right, wrong=algorithm.wrong_name_reward)
            for is_right in practice.is_right.tolist()
        ]
        name_loss = off_policy_loss(
            weighing.trajectories.step_log_probs,
            behaviour,
            behaviour.new_tensor(returns),
            max_ratio=algorithm.max_importance_ratio,
        )
        return {
            "name": name_loss / len(practice.targets),
            "behaviour": -behaviour.sum(1).mean(),
            "discriminator": discriminator_loss(practice),
            "vector": practice.vector_loss,
        }
