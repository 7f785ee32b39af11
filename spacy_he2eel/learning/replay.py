"""The replay memory M of Algorithm 1."""

from collections import deque
from collections.abc import Iterable
from random import Random

from spacy_he2eel.learning.rollout import Transition


class ReplayMemory:
    def __init__(self, capacity: int) -> None:
        self._transitions: deque[Transition] = deque(maxlen=capacity)

    def add(self, transitions: Iterable[Transition]) -> None:
        self._transitions.extend(transitions)

    def sample(self, size: int, rng: Random) -> list[Transition]:
        return rng.sample(self._transitions, min(size, len(self._transitions)))
