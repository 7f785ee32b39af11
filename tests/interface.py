"""What the code offers, and what the docs say it does, in the words of `interface.txt`."""

import dataclasses
import inspect
import re
from pathlib import Path

import spacy
import srsly
import typer
from spacy.tokens import Span

from spacy_he2eel.cli.main import app
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.training.plan import Plan

ROOT = Path(__file__).parent.parent
# The headings of docs/training.md whose tables hold each stage's settings.
STAGES = {
    "word_vectors": ("The word vectors stage",),
    "distil": ("Distillation",),
    "low_level": ("The low-level stage",),
    "pretrain": ("Stages", "Supervised stages"),
    "supervised": ("Stages", "Supervised stages"),
    "rl": ("Stages", "Reinforcement learning"),
    "verdicts": ["Verdicts"],
    "reader_pretrain": ["Stages", "The reader's stages"],
    "reader": ["Stages", "The reader's stages"],
    "revision": ("Revision",),
    "noise": ("Noise",),
    "best": ("The best epoch",),
}
# What a row of docs/interface.md lists, by its first cell.
KINDS = {
    "The component": "component",
    "`spacy_he2eel.kb.DiskKB`": "DiskKB",
    "Span extensions": "extension",
    "`spacy_he2eel.Corpus.v1`, a reader": "parameter spacy_he2eel.Corpus.v1",
    "Workflows": "workflows",
    "Their vars": "vars",
    "The environment": "variable",
}


def on_offer():
    """More than is public."""
    nlp = spacy.blank("xx")
    linker = nlp.add_pipe("he2eel")
    yield from _commands(typer.main.get_command(app))
    yield from (f"setting {name}" for name in nlp.get_pipe_config("he2eel") if name != "factory")
    yield from _members("component", type(linker))
    yield from _members("DiskKB", DiskKB)
    yield from (f"extension {name}" for name in dir(Span(nlp.make_doc("a"), 0, 1)._))
    for registry in (spacy.registry.architectures, spacy.registry.scorers, spacy.registry.readers):
        for name, function in registry.get_all().items():
            if name.startswith("spacy_he2eel."):
                yield f"registered {name}"
                yield from (f"parameter {name} {p}" for p in inspect.signature(function).parameters)
    for section in dataclasses.fields(Plan):
        yield from (f"stages {section.name} {f.name}" for f in dataclasses.fields(section.type))
    project = srsly.read_yaml(ROOT / "project.yml")
    yield from (f"{kind} {name}" for kind in ("workflows", "vars") for name in project[kind])
    for path in ROOT.glob("spacy_he2eel/**/*.py"):
        yield from (f"variable {v}" for v in re.findall(r'"(HE2EEL_\w+)"', path.read_text("utf-8")))


def documented():
    """Each name counts only in its own row or table."""
    for name, parts in _rows("interface", "Python and configs"):
        yield from (f"registered {code}" for code in _code(name) if re.search(r"\.v\d$", code))
        for code in _code(parts) if (kind := KINDS.get(name)) else ():
            member, *parameters = re.findall(r"\w+", code)
            yield f"{kind} {member}"
            yield from (f"parameter {kind} {member} {parameter}" for parameter in parameters)
    for names, flags in _rows("interface", "Commands"):
        for command in _code(names):
            yield f"command he2eel {command}"
            yield from (f"flag he2eel {command} {flag}" for flag in _code(flags))
    yield from _settings("setting", "component", "Settings")
    yield from _settings("parameter spacy_he2eel.Agent.v2", "training", "The model")
    for stage, headings in STAGES.items():
        yield from [f"stages {stage} corpus"] * (stage not in ("noise", "best"))
        for heading in headings:
            yield from _settings(f"stages {stage}", "training", heading)


def _commands(command, name="he2eel"):
    if hasattr(command, "commands"):
        for word, inner in command.commands.items():
            yield from _commands(inner, f"{name} {word}")
        return
    yield f"command {name}"
    for parameter in command.params:
        flags = (*parameter.opts, *parameter.secondary_opts)
        yield from (f"flag {name} {flag}" for flag in flags if flag.startswith("--"))


def _members(kind, owner):
    for name, member in inspect.getmembers(owner):
        yield f"{kind} {name}"
        if inspect.isfunction(member):
            parameters = inspect.signature(member).parameters
            yield from (f"parameter {kind} {name} {p}" for p in parameters)


def _rows(page, heading):
    """The first two cells of the tables' rows, up to the next heading, less headers and links."""
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    section = re.search(rf"^#+ {heading}\n(.*?)(?=^#|\Z)", text, re.MULTILINE | re.DOTALL)[1]
    section = re.sub(r"^\|.*\n\|---.*\n", "", section, flags=re.MULTILINE)
    section = re.sub(r"\[([^][]+)\]\([^)]*\)", r"\1", section)
    return re.findall(r"^\| (.*?) \| ?(.*?) ?\|", section, re.MULTILINE)


def _code(cell):
    return re.findall(r"`([^`]+)`", cell)


def _settings(kind, page, heading):
    return (f"{kind} {name}" for names, _ in _rows(page, heading) for name in _code(names))
