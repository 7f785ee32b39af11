"""project.yml, as `spacy project run` reads it."""

import shutil
import tempfile
from pathlib import Path

import pytest
from weasel.util import load_project_config

ROOT = Path(__file__).parent.parent
# Loading makes the project's folders, which two test processes would race to do.
with tempfile.TemporaryDirectory() as folder:
    shutil.copy(ROOT / "project.yml", folder)
    PROJECT = load_project_config(Path(folder), overrides={"vars.data": "/given"})


@pytest.mark.parametrize("workflow", PROJECT["workflows"])
def test_each_step_needs_only_given_files_and_earlier_outputs(workflow):
    commands, made = {command["name"]: command for command in PROJECT["commands"]}, set()
    for step in PROJECT["workflows"][workflow]:
        for path in commands[step].get("deps", []):
            is_given = path.startswith("/given/") and "," not in path
            assert is_given or path in made or (ROOT / path).is_file(), (step, path)
        made.update(commands[step].get("outputs", []))
    assert (
        "metrics/domains" if workflow == "domains" else f"training/{workflow}/model-best"
    ) in made
