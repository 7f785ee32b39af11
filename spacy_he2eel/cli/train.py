"""he2eel train and he2eel fine-tune"""

import gc
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
    from spacy.util import load_config

    from spacy_he2eel.formats.lines import read_whole
    from spacy_he2eel.training import loop

    read_whole(config, "It is no config.")  # spaCy's own error would name no encoding.
    overrides = _overrides(context.args)
    with _training(config, output, has_epochs=(output / "model-last").exists):
        loaded = load_config(config, overrides=overrides)
        log = loop.train(loaded, output, gpu_id=gpu_id, resume=resume)
    print(json.dumps(log[-1]))


def fine_tune(
    context: typer.Context,
    labelled: Annotated[
        Path, typer.Argument(help="Labelled text: JSONL, Label Studio's export, and more.")
    ],
    kb: Annotated[Path, typer.Option(help="An entity table or a KB folder. It is not changed.")],
    output: _Output,
    lang: Annotated[str, typer.Option(help="The texts' language, such as de.")] = "en",
    column: ColumnOption = None,
    kb_option: ReadingOption = None,
    gpu_id: GpuOption = -1,
    resume: _Resume = False,
) -> None:
    """Fine-tune the starter on your texts, after a trial on part of them that tells the gain."""
    from spacy_he2eel.formats.tables.reading import Reading
    from spacy_he2eel.pipeline.loading import require_gpu
    from spacy_he2eel.tokenizing import blank_pipeline
    from spacy_he2eel.training.fine_tuning import CONFIG, FineTuning

    require_gpu(gpu_id)
    overrides, reading = _overrides(context.args), Reading.of_flags(column, kb_option)
    overrides = {"nlp.lang": blank_pipeline(lang).lang} | overrides
    job = FineTuning(labelled, kb, reading, output, overrides, gpu_id)
    with _training(CONFIG, output, has_epochs=job.has_begun):
        print(json.dumps(job.run(resume=resume)))


def _overrides(arguments: list[str]) -> dict[str, Any]:
    from spacy.cli._util import parse_config_overrides

    for argument in arguments:
        if argument.startswith("--") and "." not in (option := argument.partition("=")[0]):
            raise typer.BadParameter(f"{option} is no option, nor a setting's --section.key.")
    return parse_config_overrides(arguments)


@contextmanager
def _training(config: Path, output: Path, *, has_epochs: Callable[[], bool]) -> Iterator[None]:
    from thinc.api import ConfigValidationError

    gc.set_threshold(50_000)  # Training keeps millions of small objects, and frees few by cycle.
    try:
        yield
    except KeyboardInterrupt:
        if has_epochs():
            print(f"The finished epochs are in {output}. --resume goes on.", file=sys.stderr)
        raise
    except ConfigValidationError as error:
        brief = ConfigValidationError.from_error(error, show_config=False)
        raise He2eelError(f"{config}: {' '.join(brief.text.split())}") from error
