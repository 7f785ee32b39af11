"""The examples and links of the README and the docs.

On each page, in an empty folder and in order: a block with a `title` is written to that file,
`python` is run, `sh` is run, and `output` must be what the block before it printed.
"""

import re
import shlex
from pathlib import Path

import pytest
import tiny

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
}
WITH_EXAMPLES = [
    path
    for path, text in PAGES.items()
    if path.parent.name == "guides" or re.search(r"^```(python|sh)$", text, re.MULTILINE)
]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.usefixtures("starter_encoder")
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=name_of)
def test_the_examples_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names, printed, n_checked = {}, None, 0
    for kind, title, code in BLOCK.findall(PAGES[page]):
        if title:
            Path(title).write_text(code, encoding="utf-8")
        elif kind == "python":
            exec(code, names)
            printed = capsys.readouterr().out
        elif kind == "sh":
            commands = [shlex.split(line) for line in code.splitlines()]
            assert {command[0] for command in commands} == {"he2eel"}
            printed = "".join(tiny.he2eel(*command[1:]).stdout for command in commands)
        elif kind == "output":
            assert printed == code
            n_checked += 1
    assert n_checked


def anchors(text):
    headings = re.findall(r"^#+ (.+)$", BLOCK.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_the_readme_leads_to_every_page():
    broken, reached = [], {ROOT / "README.md"}
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", text)):
            target = (page.parent / file).resolve() if file else page
            if not target.exists() or (anchor and anchor not in anchors(PAGES[target])):
                broken.append(f"{name_of(page)}: {file}#{anchor}")
            if page.name == "README.md":
                reached.add(target)
    assert not broken
    assert not set(PAGES) - reached
