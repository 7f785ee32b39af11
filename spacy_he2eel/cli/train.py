"""he2eel train and he2eel fine-tune"""

import gc
import json
import re
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from spacy_he2eel.cli.options import ColumnOption, GpuOption, ReadingOption
from spacy_he2eel.errors import He2eelError

_Output = Annotated[Path, typer.Option(help="The folder for model-best, model-last and the log.")]
_Resume = Annotated[
    bool,
    typer.Option("--resume", envvar="HE2EEL_RESUME", help="Go on from the last finished epoch."),
]


def train(
    context: typer.Context,
    config: Annotated[Path, typer.Argument(help="A spaCy config with a stages section.")],
    output: _Output,
    gpu_id: GpuOption = -1,
    resume: _Resume = False,
) -> None:
    """Train through every stage. Override the config with --section.key value."""
    from spacy_he2eel.formats.lines import require_file

    require_file(config)
    overrides = _overrides(context.args)
    print(json.dumps(_train(config, output, overrides, gpu_id=gpu_id, resume=resume)))


def fine_tune(
    context: typer.Context,
    labelled: Annotated[
        Path, typer.Argument(help="Labelled text: JSONL, Label Studio's export, and more.")
    ],
    kb: Annotated[Path, typer.Option(help="An entity table or a KB folder. It is not changed.")],
    output: _Output,
    column: ColumnOption = None,
    kb_option: ReadingOption = None,
    gpu_id: GpuOption = -1,
    resume: _Resume = False,
) -> None:
    """Fine-tune the starter on your texts, and print F1 on a held-out fifth, before and after."""
    from spacy_he2eel.formats.tables.reading import Reading
    from spacy_he2eel.pipeline.loading import require_gpu
    from spacy_he2eel.training.checkpoints import RunFolder
    from spacy_he2eel.training.fine_tuning import CONFIG, FineTuning

    require_gpu(gpu_id)
    overrides, reading = _overrides(context.args), Reading.of_flags(column, kb_option)
    job = FineTuning(labelled, kb, reading, output)
    job.require_room(resume=resume)
    paths = {f"paths.{role}": str(path) for role, path in job.paths.items()}
    # In the config, so that a run refuses to resume once its inputs have changed.
    paths["paths.inputs"] = f"v{job.inputs_digest()}"
    with warnings.catch_warnings():
        # Each fault is reported once, at its place in the user's own files.
        for path in job.paths.values():
            warnings.filterwarnings("ignore", re.escape(f"{path}: "))
        if not (resume and RunFolder(output).can_resume()):
            job.prepare()
        _train(CONFIG, output, paths | overrides, gpu_id=gpu_id, resume=resume)
        warnings.simplefilter("ignore")
        print(json.dumps(job.compare(gpu_id)))


def _overrides(arguments: list[str]) -> dict[str, Any]:
    from spacy.cli._util import parse_config_overrides

    for argument in arguments:
        if argument.startswith("--") and "." not in (option := argument.partition("=")[0]):
            raise typer.BadParameter(f"{option} is no option, nor a setting's --section.key.")
    return parse_config_overrides(arguments)


def _train(
    config: Path, output: Path, overrides: dict[str, Any], *, gpu_id: int, resume: bool
) -> dict[str, Any]:
    from thinc.api import ConfigValidationError

    from spacy_he2eel.training.loop import train as run

    gc.set_threshold(50_000)  # Training keeps millions of small objects, and frees few by cycle.
    try:
        return run(config, output, overrides=overrides, gpu_id=gpu_id, resume=resume)
    except KeyboardInterrupt:
        if (output / "model-last").exists():
            print(f"The finished epochs are in {output}. --resume goes on.", file=sys.stderr)
        raise
    except ConfigValidationError as error:
        brief = ConfigValidationError.from_error(error, show_config=False)
        raise He2eelError(f"{config}: {' '.join(brief.text.split())}") from error
