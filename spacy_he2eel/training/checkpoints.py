"""The output folder of a run: the best and last pipelines, the log, and how to resume."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from spacy.language import Language
from thinc.api import Config

from spacy_he2eel.agent.serialization import pack, unpack
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.files import finish_replacing, replace_text, replacing_together
from spacy_he2eel.pipeline.strings import save_without_words
from spacy_he2eel.training.stages import Stage

Log = list[dict[str, Any]]

_FORMAT_VERSION = 3
_STATE = "training-state.safetensors"
_COMPANION, _OPTIMIZER = "companion/", "optimizer/"


def recipe_digest(config: Config, corpora: Iterable[Path]) -> str:
    """A digest of what a resumed run must share with the first: config, corpora and KBs."""
    components = config.interpolate().get("components", {}).values()
    kbs = [Path(c["kb"]).expanduser() for c in components if isinstance(c.get("kb"), str)]
    files = (file for path in (*corpora, *kbs) for file in (path, *sorted(path.rglob("[!.]*"))))
    return digest_of(config.to_str(), files)


def digest_of(settings: str, files: Iterable[Path]) -> str:
    """The SHA-256, in hex, of `settings` and the files' contents.

    Folders and indexes are left out.
    """
    digest = hashlib.sha256(settings.encode())
    for path in files:
        if path.is_file() and path.suffix != ".index":  # The checkpoint has its own.
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


class RunFolder:
    """A kill leaves each pipeline whole, though it may wait here to be moved into place."""

    def __init__(self, path: Path) -> None:
        self.best, self.last = path / "model-best", path / "model-last"
        self._path, self._log = path, path / "log.jsonl"
        path.mkdir(parents=True, exist_ok=True)
        finish_replacing(path)

    def can_resume(self) -> bool:
        """Whether `model-last` holds the training state of an earlier run."""
        return (self.last / _STATE).exists()

    def forget_earlier_run(self) -> None:
        """Delete an earlier run's training state, so that it cannot be resumed.

        Call this before its best pipeline is replaced, or a kill could mix two runs.
        """
        (self.last / _STATE).unlink(missing_ok=True)

    def save_best(self, nlp: Language) -> None:
        """Replace `model-best` by `nlp`, without the training texts' words in its Vocab."""
        with replacing_together(self._path) as unfinished:
            save_without_words(nlp, unfinished / self.best.name)

    def save_last(self, nlp: Language, stage: Stage | None, log: Log, recipe: str) -> None:
        """Replace `model-last` by `nlp` with all that resuming needs, and write the log.

        Args:
            stage: The stage whose optimizer and own weights to save. Pass None when it has no more
                epochs to run: an optimizer's state is large.
            recipe: What `recipe_digest` gave for this run.
        """
        tensors: dict[str, Any] = {}
        if stage is not None:
            tensors |= {_COMPANION + k: v for k, v in stage.companion.state_dict().items()}
            tensors |= {_OPTIMIZER + k: v for k, v in stage.optimizer.moments().items()}
        description = {"format_version": _FORMAT_VERSION, "recipe": recipe, "log": log}
        with replacing_together(self._path) as unfinished:
            save_without_words(nlp, folder := unfinished / self.last.name)
            (folder / _STATE).write_bytes(pack(tensors, description))
        self.write_log(log)

    def write_log(self, log: Log) -> None:
        """Replace `log.jsonl` by these rows, one for each step."""
        replace_text(self._log, "".join(json.dumps(row) + "\n" for row in log))

    def read_log(self, recipe: str) -> Log:
        """The log that was saved with `model-last`.

        Raises:
            He2eelError: That run had another `recipe_digest` than `recipe`, or another format.
        """
        _, description = unpack((self.last / _STATE).read_bytes())
        if (description["format_version"], description["recipe"]) != (_FORMAT_VERSION, recipe):
            raise He2eelError(
                f"{self.last} was trained with another config or other data, or by another "
                "release, so it cannot be resumed. Delete it, or choose another --output."
            )
        return description["log"]

    def restore(self, stage: Stage) -> None:
        """Load into `stage` the optimizer's state and the weights that `save_last` kept of it."""
        tensors, _ = unpack((self.last / _STATE).read_bytes())

        def under(prefix: str) -> dict[str, Any]:
            return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

        stage.companion.load_state_dict(under(_COMPANION))
        stage.optimizer.load_moments(under(_OPTIMIZER))
