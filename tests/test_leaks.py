"""What is shared holds no word of the training text, and nothing that was removed."""

import pickle
import shutil
import sqlite3
from pathlib import Path

import pytest
import spacy
import tiny
from spacy.cli.package import package
from spacy.tokens import Span

from spacy_he2eel.kb import DiskKB

# Those that kept words of their texts.
RELEASES = [tiny.RELEASES / version / "kb" for version in ("0.1", "0.1.1")]
NOTE = "Patient Zebulon Quaxworth has xanthomatosis and owes [Norvik Bank|E1] {} to [Lumo|E3]."
UNLINKED = ("zebulon", "quaxworth", "xanthomatosis")


def files_with(words, folder):
    """In any letter case."""
    lower = {path: path.read_bytes().lower() for path in folder.rglob("*") if path.is_file()}
    return {path for path in lower if any(word.encode() in lower[path] for word in words)}


def test_a_fine_tuned_pipeline_and_its_package_hold_no_unlinked_word(trained, table, tmp_path):
    texts = [f"{NOTE.format(n)} [Vexilla Thornquist|NIL] signed." for n in range(5)]
    labelled, out = tiny.write_corpus(tmp_path / "notes.jsonl", texts), tmp_path / "out"
    stages = ("supervised", 1), ("rl", 0), ("revision", 0)
    brief = [f"--stages.{stage}.epochs={epochs}" for stage, epochs in stages]
    brief += [f"--components.he2eel.pretrained={trained}"]
    tiny.he2eel("fine-tune", labelled, "--kb", table, "--output", out, *brief)
    (packages := tmp_path / "packages").mkdir()
    package(out / "model-best", packages, create_sdist=False, silent=True)
    for shared in (packages, out / "model-last"):
        assert files_with(["norvik bank"], shared)
        assert not files_with([*UNLINKED, "thornquist"], shared)


def test_a_kb_depends_on_no_unlinked_word_of_its_corpus(untrained, table, tmp_path):
    """So it has no hash or vector of one either."""

    def saved(name, note):
        corpus = tiny.write_corpus(tmp_path / f"{name}.jsonl", [note.format("money")])
        tiny.he2eel("kb", "build", tmp_path / name, "--entities", table, "--corpus", corpus)
        untrained.get_pipe("he2eel").set_kb(tmp_path / name)
        untrained.to_disk(folder := tmp_path / f"{name}-pipeline")
        assert not files_with(UNLINKED, folder) | files_with(UNLINKED, tmp_path / name)
        with sqlite3.connect(folder / "he2eel/kb/kb.sqlite") as connection:
            contexts = connection.execute("SELECT entity_id, words FROM contexts").fetchall()
        return contexts, [path.read_bytes() for path in sorted(folder.rglob("*.index"))]

    contexts, indexes = saved("one", NOTE)
    assert contexts == [("E1", "Lumo"), ("E3", "Norvik Bank")] and indexes
    assert saved("other", NOTE.replace("xanthomatosis", "gout")) == (contexts, indexes)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.parent.name)
def test_a_released_kbs_text_is_left_out_of_a_pipeline_that_is_saved_again(
    untrained, release, tmp_path
):
    old = shutil.copytree(release, tmp_path / "kb")
    with sqlite3.connect(old / "kb.sqlite") as connection:
        connection.execute("UPDATE contexts SET words = 'Zebulon Quaxworth met Ada Lund,'")
    linker = untrained.get_pipe("he2eel")
    linker.set_kb(old)
    untrained("Ada Lund sang.")
    linker.kb.to_disk(tmp_path / "whole")
    assert files_with(UNLINKED, tmp_path / "whole")
    assert b"quaxworth" not in untrained.to_bytes().lower()
    untrained.to_disk(tmp_path / "again")
    assert not files_with(UNLINKED, tmp_path / "again") and files_with(UNLINKED, old)
    assert list((tmp_path / "again").rglob("*.index"))


@pytest.mark.filterwarnings("ignore:.*W095")
@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.parent.name)
def test_a_released_pipelines_vocab_is_saved_again_without_its_texts_words(release, tmp_path):
    strings = Path("vocab/strings.json")
    assert '"Zorblat"' in (release.parent / "pipeline" / strings).read_text()
    (nlp := spacy.load(release.parent / "pipeline")).to_disk(tmp_path)
    assert "zorbl" not in (tmp_path / strings).read_text().lower()
    doc = nlp("We met Café Lumo :) Zorblat rose.")
    assert [(e.text, e.label_) for e in doc.ents] == [("Café Lumo", "FAC"), ("Zorblat", "ORG")]
    assert all(token.norm_ and token.shape_ and token.lang_ for token in doc)


@pytest.mark.filterwarnings("ignore:.*W095")
def test_a_vocab_that_is_in_use_keeps_its_strings():
    pipeline, other = RELEASES[0].parent / "pipeline", spacy.blank("xx")
    doc = other("Ada")
    doc.ents = [Span(doc, 0, 1, "Zorblt")]
    nlp = spacy.load(pipeline, vocab=other.vocab)
    linked = nlp("We met Café Lumo.")
    nlp.from_disk(pipeline)
    assert (doc.ents[0].label_, linked.ents[0].kb_id_) == ("Zorblt", "E3")


def test_a_removal_leaves_no_running_text_in_a_released_kb(tmp_path):
    old = shutil.copytree(RELEASES[0], tmp_path / "kb")
    with sqlite3.connect(old / "kb.sqlite") as connection:
        connection.execute("UPDATE contexts SET words = 'She met ZORBLAT.'")
    tiny.he2eel("kb", "remove", old, "E9")
    assert not files_with(["zorblat"], old)


@pytest.fixture
def saved(untrained, write, tmp_path):
    """With every index, and an entity that stands in another's context."""
    rows = "".join(f"F{n},Firm {n},,,Sells thing {n}\n" for n in range(300))
    secret = "P1,Zebulon Quaxworth,Zebby,,Has xanthomatosis\n"
    table = write("a.csv", tiny.ENTITIES + rows + secret)
    corpus = tiny.write_corpus(tmp_path / "a.jsonl", ["[Norvik|E1] sued [Quaxworth|P1]."])
    tiny.he2eel("kb", "build", tmp_path / "kb", "--entities", table, "--corpus", corpus)
    untrained.get_pipe("he2eel").set_kb(tmp_path / "kb")
    untrained.to_disk(folder := tmp_path / "pipeline")
    assert len(files_with(UNLINKED, folder)) == 4
    return folder


def test_a_removed_entity_is_in_no_file_and_no_bytes(saved, tmp_path):
    nlp, words = spacy.load(saved), (*UNLINKED, "zebby")
    (kb := nlp.get_pipe("he2eel").kb).remove("P1")
    kb.to_disk(tmp_path / "alone")
    serialised = (pickle.dumps(kb) + kb.to_bytes() + nlp.to_bytes()).lower()
    nlp.to_disk(saved)
    assert not files_with(words, saved) | files_with(words, tmp_path / "alone")
    assert not [word for word in words if word.encode() in serialised]
    assert len(list(saved.rglob("*.index"))) == 3


def test_the_command_and_a_new_description_leave_nothing_behind_either(saved):
    kb = DiskKB(spacy.Vocab()).from_disk(folder := saved / "he2eel/kb")
    kb.add("P1", description="A customer")
    kb.to_disk(folder)
    assert not files_with(["xanthomatosis"], saved)
    tiny.he2eel("kb", "index", folder, "--model", saved)
    tiny.he2eel("kb", "remove", folder, "P1")
    assert not files_with(UNLINKED, saved)
