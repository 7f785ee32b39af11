"""Opening a trained pipeline with a command's options applied to its linker."""

from pathlib import Path

import spacy
import torch
from spacy.language import Language
from spacy.util import is_package

from spacy_he2eel.episode.language import ENGLISH
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.tables.reading import AS_IT_IS, Reading
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.pipeline.starter import STARTER
from spacy_he2eel.pipeline.storage import read_kb
from spacy_he2eel.tokenizing import blank_pipeline


def load_pipeline(
    model: str,
    *,
    kb: Path | None,
    inference: str | None,
    gpu_id: int,
    reading: Reading = AS_IT_IS,
    lang: str | None = None,
) -> tuple[Language, Linker]:
    """Load a pipeline for a command, and return it with its linker.

    Args:
        model: A pipeline's folder or package, or "starter".
        kb: A KB folder or an entity table, to use in place of the pipeline's.
        inference: Takes the place of that setting.
        gpu_id: The GPU to run on, or -1 to leave the device to the settings.
        reading: The columns and options with which to read `kb`.
        lang: The starter's language. Another pipeline has its own.

    Raises:
        He2eelError: The pipeline, the KB or the GPU cannot be used.
    """
    require_pipeline(model)
    if kb is None and reading != AS_IT_IS:
        raise He2eelError("--column and --kb-option say how to read --kb, and there is none.")
    if model == STARTER:
        nlp = blank_pipeline(lang or ENGLISH)
        nlp.add_pipe("he2eel")
    else:
        try:
            nlp = spacy.load(model)
        except He2eelError:
            raise
        except Exception as error:  # Each of its readers fails in its own way.
            raise He2eelError(
                f"spaCy cannot load {model}. One of its own files there may be missing, truncated "
                f"or corrupt: {type(error).__name__}: {error}"
            ) from error
        if lang is not None and blank_pipeline(lang).lang != nlp.lang:
            raise He2eelError(
                f"{model} is a pipeline for {nlp.lang!r}, which --lang cannot change."
            )
    linker = find_linker(nlp, gpu_id=gpu_id)
    if kb is not None:
        linker.set_kb(kb if reading == AS_IT_IS else read_kb(kb, nlp.vocab, reading))
    if inference is not None:
        linker.configure(inference=inference)
    return nlp, linker


def require_pipeline(model: str) -> None:
    """Raise He2eelError unless `model` is "starter", an installed package or a pipeline folder."""
    if not (model == STARTER or is_package(model) or (Path(model) / "config.cfg").is_file()):
        best = Path(model, "model-best")
        hint = f" Did you mean {best}?" if best.is_dir() else ""
        raise He2eelError(f"{model} is neither a pipeline folder nor an installed pipeline.{hint}")


def find_linker(nlp: Language, *, gpu_id: int = -1) -> Linker:
    """The pipeline's he2eel component, set to run on the GPU `gpu_id` unless that is -1.

    Raises:
        He2eelError: The pipeline has none or several, or there is no such GPU.
    """
    linkers = [component for _, component in nlp.pipeline if isinstance(component, Linker)]
    if len(linkers) != 1:
        raise He2eelError(f"The pipeline must have one he2eel component, and has {len(linkers)}.")
    require_gpu(gpu_id)
    if gpu_id >= 0:
        linkers[0].configure(device=f"cuda:{gpu_id}")
    return linkers[0]


def require_gpu(gpu_id: int) -> None:
    """Make `gpu_id` torch's current GPU, the one that a timer waits for. With -1, do nothing.

    Raises:
        He2eelError: There is no such GPU.
    """
    if gpu_id >= torch.cuda.device_count():
        raise He2eelError(
            f"--gpu-id is {gpu_id}, but torch finds {torch.cuda.device_count()} GPUs."
        )
    if gpu_id >= 0:
        torch.cuda.set_device(gpu_id)
