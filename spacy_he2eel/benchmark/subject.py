"""The pipeline under measurement, and how it is timed."""

import gc
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

import torch
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example

from spacy_he2eel.agent.encoder import BATCH_PIECES, pad_ids
from spacy_he2eel.agent.hugging_face import load_encoder
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.corpus import read_docs
from spacy_he2eel.inference.batching import batch_by_length
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.loading import load_pipeline
from spacy_he2eel.pipeline.scorer import score_links

Figures = dict[str, Any]
_Result = TypeVar("_Result")

_BARE_PIECES = 256
WARM_UP_TEXT = "A short text for Ada Lund, so that nothing is left to set up."


@dataclass(frozen=True)
class Subject:
    model: str
    data: Path
    kb: Path | None
    gpu_id: int

    def load(self, **settings: Any) -> tuple[Language, Linker]:
        """The pipeline and its linker with these `settings`, warmed up, with no old caches."""
        nlp, linker = load_pipeline(self.model, kb=self.kb, inference=None, gpu_id=self.gpu_id)
        linker.configure(mentions="detect", spans_key=None, **settings)
        nlp(WARM_UP_TEXT)
        _clear_function_caches()
        gc.collect()
        return nlp, linker


def read_references(path: Path, nlp: Language, linker: Linker) -> list[Doc]:
    """The labelled texts of `path` as gold Docs, with their ids read by the linker's KB.

    Raises:
        He2eelError: They have no words.
    """
    kb = linker.kb if isinstance(linker.kb, DiskKB) else None
    references = list(read_docs(path, nlp, kb=kb))
    if not n_words(references):
        raise He2eelError(f"{path} holds no text.")
    return references


def n_words(docs: Sequence[Doc]) -> int:
    """How many tokens the Docs have, other than white space."""
    return sum(not token.is_space for doc in docs for token in doc)


def timed(work: Callable[[], _Result]) -> tuple[_Result, float]:
    """Call `work`, and return its result and the seconds it took, waiting for any GPU."""
    started = time.perf_counter()
    result = work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, time.perf_counter() - started


def link_timed(nlp: Language, references: Sequence[Doc]) -> tuple[list[Doc], float]:
    """Link the references' texts, and return the Docs and the seconds, tokenising included."""
    texts = [reference.text for reference in references]
    return timed(lambda: list(nlp.pipe(texts)))


def f1(docs: Sequence[Doc], references: Sequence[Doc]) -> float:
    """InKB link F1, from 0 to 100, of linked `docs` against their gold `references`."""
    examples = [Example(*pair) for pair in zip(docs, references, strict=True)]
    return 100 * score_links(examples)["link_f"]


@contextmanager
def timing_the_networks(linker: Linker) -> Iterator[list[float]]:
    """Gathers the seconds of each forward pass. On a GPU it waits for each, so nothing overlaps.

    A name generator's steps are not counted.
    """
    agent, seconds = linker.agent, list[float]()

    def timed_forward(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result, taken = timed(lambda: forward(*args, **kwargs))
        seconds.append(taken)
        return result

    with ExitStack() as stack:
        for network in (agent.encoder, agent.high_level, *agent.low_level.children()):
            forward = partial(timed_forward, network.forward)
            stack.enter_context(patch.object(network, "forward", forward))
        yield seconds


def bare_encoder(linker: Linker, name: str | None) -> Any:
    """The linker's own Hugging Face model, or another with the same pieces."""
    agent = linker.agent
    if name is None:
        return agent.encoder.transformer
    transformer, _ = load_encoder(name, {}, setting="--encoder")
    if len(transformer.get_input_embeddings().weight) != len(agent.encoder.piece_table):
        raise He2eelError(f"--encoder {name} has another vocabulary than the pipeline's encoder.")
    return transformer.to(agent.device)


def bare_pass(linker: Linker, transformer: Any, references: Sequence[Doc]) -> float:
    """The seconds that a Hugging Face encoder alone takes to read each text once, in fp32."""
    agent, rows = linker.agent, list[list[int]]()
    size = min(_BARE_PIECES, agent.frame.capacity) - len(agent.frame.opening + agent.frame.closing)
    for text in (reference.text for reference in references):
        (pieces,) = agent.tokenizer.starts([text], 2 * len(text))
        parts = (pieces[start : start + size] for start in range(0, len(pieces), size))
        rows += [[*agent.frame.opening, *part, *agent.frame.closing] for part in parts]
    batches = [
        pad_ids([rows[row] for row in batch], -1, agent.device)
        for batch in batch_by_length(list(map(len, rows)), BATCH_PIECES[agent.device.type])
    ]
    inputs = [
        {"input_ids": ids.clamp(min=0), "attention_mask": (ids >= 0).long()} for ids in batches
    ]
    with torch.no_grad():
        return timed(lambda: [len(transformer(**batch)) for batch in inputs])[1]


@contextmanager
def recording_masks(linker: Linker) -> Iterator[list[torch.Tensor]]:
    """Yield a list that gathers each encoded batch's attention mask, `[sequences, pieces]`."""
    masks: list[torch.Tensor] = []
    with linker.agent.encoder.transformer.register_forward_pre_hook(
        lambda _, __, inputs: masks.append(inputs["attention_mask"]), with_kwargs=True
    ):
        yield masks


def encode_bare(linker: Linker, mask: torch.Tensor) -> torch.Tensor:
    """Run the Hugging Face encoder alone, at the linker's precision, on random pieces.

    `mask` is `[sequences, pieces]`, and the result is `[sequences, pieces, width]`.
    """
    encoder = linker.agent.encoder
    pieces = torch.randint(len(encoder.piece_table), mask.shape, device=mask.device)
    return encoder.transform(input_ids=pieces, attention_mask=mask)


def _clear_function_caches() -> None:
    for name, module in list(sys.modules.items()):
        if name.startswith("spacy_he2eel."):
            for value in vars(module).values():
                if hasattr(type(value), "cache_clear"):
                    value.cache_clear()
