"""A corrupt, truncated or newer file gets a message that says which."""

import re
import shutil

import pytest
import spacy
import tiny

from spacy_he2eel.errors import He2eelError

DATABASE, WEIGHTS, HEADER = "kb/kb.sqlite", "agent.safetensors", "he2eel.json"
INDEXES = tuple(f"kb/*.index {n}" for n in range(3))  # Of the table, of vectors and of words.


def flipped(position):
    def flip(data):
        spoilt = bytearray(data)
        spoilt[position] ^= 0xFF
        return spoilt

    return flip


def newer(data):
    return re.sub(rb'("format_version": ?"?)\d', rb"\g<1>9", data)


@pytest.fixture
def spoil(trained, tmp_path):
    def spoil(pattern, change):
        model = shutil.copytree(trained, tmp_path / "model")
        pattern, _, number = pattern.partition(" ")
        file = sorted((model / "he2eel").glob(pattern))[int(number or 0)]
        file.write_bytes(change(file.read_bytes()))
        return model

    return spoil


@pytest.mark.parametrize("keep", [5, 120, -5])
@pytest.mark.parametrize("file", [DATABASE, *INDEXES, WEIGHTS, HEADER])
def test_truncated(spoil, file, keep):
    with pytest.raises(He2eelError, match="is truncated"):
        spacy.load(spoil(file, lambda data: data[:keep]))("Norvik rose.")


@pytest.mark.parametrize(
    ("file", "change"),
    [
        *(
            (file, lambda data: b"rubbish!" * len(data))
            for file in (DATABASE, *INDEXES, WEIGHTS, HEADER)
        ),
        *((file, flipped(-100)) for file in (*INDEXES, WEIGHTS, HEADER)),
        (DATABASE, lambda data: data[:8192] + b"\xff" * (len(data) - 8192)),
        (HEADER, lambda data: data.replace(b"tuning", b"tuming")),
    ],
)
def test_corrupt(spoil, file, change):
    with pytest.raises(He2eelError, match="is corrupt"):
        spacy.load(spoil(file, change))("Norvik rose.")


@pytest.mark.parametrize(
    ("file", "change"), [(DATABASE, flipped(63)), *((f, newer) for f in (*INDEXES, HEADER))]
)
def test_newer(spoil, file, change):
    with pytest.raises(He2eelError, match="from a newer release"):
        spacy.load(spoil(file, change))("Norvik rose.")


@pytest.mark.parametrize(("file", "position"), [(DATABASE, -4096), *((f, -100) for f in INDEXES)])
def test_kb_info_finds_damage_that_no_look_up_has_met(spoil, file, position):
    with pytest.raises(He2eelError, match="is corrupt"):
        tiny.he2eel("kb", "info", spoil(file, flipped(position)) / "he2eel/kb")


@pytest.mark.parametrize(
    "file", ["../config.cfg", "../meta.json", "../tokenizer", "../vocab/strings.json"]
)
def test_the_commands_name_damage_to_spacys_own_files(spoil, file):
    with pytest.raises(He2eelError, match=r"cannot load .*model\."):
        tiny.he2eel("link", "--model", spoil(file, lambda data: data[:10]), stdin="Norvik rose.")


def test_bytes_that_are_cut_short(linker):
    for owner in (linker, linker.kb):
        with pytest.raises(He2eelError, match="truncated"):
            owner.from_bytes(owner.to_bytes()[:-5])
