"""A checkpoint with its data, ready to be trained on or probed."""

import gc
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from random import Random

from spacy.util import fix_random_seed

from spacy_he2eel.episode.state import State
from spacy_he2eel.inference.high_level import View
from spacy_he2eel.learning.samples import LabelledText, Sample, draw_sample
from spacy_he2eel.pipeline.examples import read_examples
from spacy_he2eel.pipeline.loading import load_pipeline
from spacy_he2eel.training.plan import read_plan


class Subject:
    """`corpus` is a folder with train.spacy and dev.spacy."""

    def __init__(self, checkpoint: Path, corpus: Path, *, seed: int = 0) -> None:
        gc.set_threshold(50_000)  # As `he2eel train` does.
        self.nlp, self.linker = load_pipeline(str(checkpoint), kb=None, inference=None, gpu_id=-1)
        self.agent, self._corpus = self.linker.agent, corpus
        self.plan = read_plan(self.nlp.config.interpolate())
        self.dev = list(read_examples(str(corpus / "dev.spacy"), None, self.nlp))
        self.rng = Random(seed)
        fix_random_seed(seed)

    @cached_property
    def train(self) -> list[LabelledText]:
        examples = read_examples(str(self._corpus / "train.spacy"), None, self.nlp)
        return self.linker.labelled_texts(examples, warn=False)

    def samples(self) -> Iterator[Sample]:
        """Training states without end, drawn as the stages draw them."""
        windows = [(text, window) for text in self.train for window in text.text.windows]
        while True:
            for text, window in self.rng.sample(windows, len(windows)):
                yield draw_sample(self.agent, text, window, self.plan.noise, self.rng)

    def first_dev_windows(self, count: int) -> list[Sample]:
        """Of documents spread over dev, with nothing linked and nothing withheld."""
        texts = self.linker.labelled_texts(self.dev, warn=False)
        return [
            Sample(View(State(text), text.windows[0], lookup), gold)
            for text, gold, lookup, *_ in texts[:: max(len(texts) // count, 1)][:count]
        ]
