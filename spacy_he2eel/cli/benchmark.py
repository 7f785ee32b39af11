"""he2eel benchmark and he2eel check-gpu"""

import json
import platform
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from spacy_he2eel.cli.options import GpuOption, KbOption
from spacy_he2eel.cli.overwriting import refuse_to_overwrite
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.files import replace_text


class Part(StrEnum):
    INFERENCE = "inference"
    FULL_INFERENCE = "full-inference"
    TRAINING = "training"
    LENGTH = "length"
    KB_SIZE = "kb-size"


def benchmark(
    model: Annotated[str, typer.Argument(help="A trained pipeline's folder or package name.")],
    data: Annotated[Path, typer.Argument(help="Labelled text: .spacy, JSONL or PubTator.")],
    part: Annotated[
        list[Part] | None, typer.Option(help="What to measure; inference by default. May repeat.")
    ] = None,
    kb: KbOption = None,
    large_kb: Annotated[
        Path | None, typer.Option(help="For kb-size: an indexed KB folder to set beside --kb.")
    ] = None,
    train: Annotated[
        Path | None, typer.Option(help="Labelled text to time training on, and to fit stock spaCy.")
    ] = None,
    encoder: Annotated[
        str | None,
        typer.Option(help="For the bare pass and stock spaCy, in place of the pipeline's own."),
    ] = None,
    output: Annotated[Path | None, typer.Option(help="Also write the figures here.")] = None,
    gpu_id: GpuOption = -1,
) -> None:
    """Measure speed beside stock spaCy and the bare encoder, with F1, and print JSON."""
    import spacy

    from spacy_he2eel.benchmark.inference import measure_inference
    from spacy_he2eel.benchmark.kb_size import measure_kb_size
    from spacy_he2eel.benchmark.length import measure_length
    from spacy_he2eel.benchmark.subject import Subject
    from spacy_he2eel.benchmark.training import measure_training
    from spacy_he2eel.formats.lines import require_file

    parts = dict.fromkeys(part or [Part.INFERENCE])
    folders = [folder for folder in (kb, large_kb) if folder and any(folder.glob("*.index"))]
    if (Part.KB_SIZE in parts or large_kb) and not (Part.KB_SIZE in parts and len(folders) == 2):
        raise He2eelError(
            "--part kb-size goes with --kb and --large-kb: two KB folders, each indexed by "
            "`he2eel kb index`."
        )
    for path in filter(None, (data, train)):
        require_file(path)
    refuse_to_overwrite([output], [data, train, kb])
    if gpu_id >= 0:
        spacy.prefer_gpu(gpu_id)  # Stock spaCy reaches the GPU through cupy alone.
    subject, figures = Subject(model, data, kb, gpu_id), {"machine": _machine(gpu_id)}
    measures = {
        Part.INFERENCE: lambda: measure_inference(subject, train, encoder, in_full=False),
        Part.FULL_INFERENCE: lambda: measure_inference(subject, train, encoder, in_full=True),
        Part.TRAINING: lambda: measure_training(subject, train),
        Part.LENGTH: lambda: measure_length(subject),
        Part.KB_SIZE: lambda: measure_kb_size(subject, *folders),
    }
    for name in parts:
        print(f"Measuring {name}", file=sys.stderr, flush=True)
        figures[name] = measures[name]()
        if output is not None:
            replace_text(output, _as_json(figures) + "\n")
    print(_as_json(figures))


def check_gpu(
    gpu_id: Annotated[int, typer.Option(help="The GPU, or -1 to try the checks on the CPU.")] = 0,
) -> None:
    """Check that a GPU links, trains and saves as the CPU does. It downloads nothing."""
    from spacy_he2eel.benchmark.device_check import check_device

    machine = _machine(gpu_id)
    figures = check_device(f"cuda:{gpu_id}" if gpu_id >= 0 else "cpu")
    print(_as_json({"machine": machine, **figures}))
    if failed := [name for name, passed in figures["passed"].items() if not passed]:
        raise He2eelError(f"These checks failed: {', '.join(failed)}.")


def _machine(gpu_id: int) -> dict[str, Any]:
    import torch

    from spacy_he2eel.pipeline.loading import require_gpu

    require_gpu(gpu_id)
    return {
        "cpu": torch.cpu.get_capabilities().get("cpu_name", platform.machine()),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name(gpu_id) if gpu_id >= 0 else None,
        "torch": torch.__version__,
    }


def _as_json(figures: dict[str, Any]) -> str:
    rounded = json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.4g}"))
    return json.dumps(rounded, indent=2)
