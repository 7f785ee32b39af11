"""he2eel train"""

import gc
import json
from pathlib import Path
from typing import Annotated

import typer

from spacy_he2eel.cli.options import GpuOption
from spacy_he2eel.errors import He2eelError


def train(
    context: typer.Context,
    config: Annotated[Path, typer.Argument(help="A spaCy config with a stages section.")],
    output: Annotated[
        Path, typer.Option(help="The folder for model-best, model-last and the log.")
    ],
    gpu_id: GpuOption = -1,
    resume: Annotated[
        bool,
        typer.Option(
            "--resume", envvar="HE2EEL_RESUME", help="Go on from the last finished epoch."
        ),
    ] = False,
) -> None:
    """Train through every stage. Override the config with --section.key value."""
    from spacy.cli._util import parse_config_overrides
    from thinc.api import ConfigValidationError

    from spacy_he2eel.formats.lines import require_file
    from spacy_he2eel.training.loop import train as run

    require_file(config)
    gc.set_threshold(50_000)  # Training keeps millions of small objects, and frees few by cycle.
    overrides = parse_config_overrides(context.args)
    try:
        scores = run(config, output, overrides=overrides, gpu_id=gpu_id, resume=resume)
    except ConfigValidationError as error:
        brief = ConfigValidationError.from_error(error, show_config=False)
        raise He2eelError(f"{config}: {' '.join(brief.text.split())}") from error
    print(json.dumps(scores))
