"""The examples of the README and the docs.

On each page, in order: a block with a `title` is written to that file, `python` is run, `sh` is run
where it calls he2eel, and `output` must be what the block before it printed.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import tiny

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
PAGES = [
    path
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if re.search(r"^```(python|sh)$", path.read_text(encoding="utf-8"), re.MULTILINE)
]


@pytest.mark.filterwarnings("ignore:he2eel was given no KB")
@pytest.mark.usefixtures("starter_encoder")
@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_examples_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "corpus", "corpus")
    names, printed = {}, None
    for kind, title, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(code, encoding="utf-8")
        elif kind == "python":
            exec(code, names)
            printed = capsys.readouterr().out
        elif kind == "sh":
            commands = (shlex.split(line, comments=True) for line in code.splitlines())
            printed = "".join(tiny.he2eel(*c[1:]).stdout for c in commands if c[:1] == ["he2eel"])
        elif kind == "output":
            assert printed == code
