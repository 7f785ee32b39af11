"""`he2eel train` on texts that name their own tables, through every stage of a starter."""

import shutil
from statistics import fmean

import pytest
import spacy
import srsly
import tiny
import torch

from spacy_he2eel.errors import He2eelError
from spacy_he2eel.kb import indexing
from spacy_he2eel.pipeline import open_tables
from spacy_he2eel.pipeline.factory import make_corpus
from spacy_he2eel.training.checkpoints import RunFolder
from spacy_he2eel.training.corpora import KIND, OWN_KB

# No id is in both tables, and both have the alt id "OLD".
TABLES = {
    "firms": "id,name,aliases,alt_ids,description\n"
    "F1,Norvik Bank,Zorblat,OLD,bank\nF2,Norvik Shipping,Lumo,,tanker\n",
    "towns": "id,name,aliases,alt_ids,description\nT1,Berby,Kalmo,OLD,\nT2,Torsund,Lunby,,\n",
}
NAMES = {
    "firms": ["[Norvik Bank|OLD]", "[Norvik Shipping|F2]"],
    "towns": ["[Berby|OLD]", "[Torsund|T2]"],
}
STAGES = {
    "stages.word_vectors": {"steps": 20, "names": 20, "descriptions": 5, "runs_of_words": 40},
    "stages.distil": {"steps": 4, "layers": [0, 2], "batch_pieces": 64},
    "stages.supervised.epochs": 3,
    "stages.supervised.batch_pieces": 48,
    "stages.low_level": {"epochs": 1, "steps_per_epoch": 10, "corpus": "corpora.tables"},
    "stages.rl.steps_per_epoch": 1,
    "stages.best.max_rounds": 2,
}


def texts(table):
    frames = ("{} rose.", "Then {} rose.", "We met {}.", "It rained in {}.")
    return [frame.format(name) for frame in frames for name in NAMES[table]]


def write_field(folder):
    """A folder for each table, and `all.jsonl` with the same texts."""
    records = []
    for name, table in TABLES.items():
        (folder / name).mkdir(parents=True)
        (folder / name / "entities.csv").write_text(table)
        tiny.write_corpus(folder / name / "train.jsonl", texts(name) * 4)
        tiny.write_corpus(folder / name / "dev.jsonl", texts(name)[: len(records) // 4 + 2])
        (folder / name / "test.jsonl").write_text("Reading this is an error.")
        own = {"kb": f"{name}/entities.csv", "kind": name}
        records += [tiny.record(text) | own for text in texts(name)]
    srsly.write_jsonl(folder / "all.jsonl", records)
    return folder


def write_config(folder, encoder):
    field = write_field(folder / "field")
    reader = {"@readers": "spacy_he2eel.Corpus.v1"}
    corpora = {
        "corpora.train.split": "train",
        "corpora.dev.split": "dev",
        "corpora.tables": {**reader, "path": str(field / "all.jsonl")},
    }
    paths = {"paths.train": str(field), "paths.dev": str(field), "components.he2eel.kb": None}
    return tiny.write_project(
        folder, encoder=encoder, entities="", train=[], dev=[], settings=STAGES | corpora | paths
    )


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return tiny.save_encoder(tmp_path_factory.mktemp("deep"), kind="bert", n_layers=3)


@pytest.fixture
def field(tmp_path):
    return write_field(tmp_path / "field")


@pytest.fixture
def config(tmp_path, encoder):
    return write_config(tmp_path, encoder)


@pytest.fixture(scope="module")
def output(tmp_path_factory, encoder):
    folder = tmp_path_factory.mktemp("many")
    tiny.train(write_config(folder, encoder), folder / "out")
    return folder / "out"


def read(path, split=None):
    """Each text's table, kind and ids."""
    docs = (example.reference for example in make_corpus(str(path), split)(spacy.blank("xx")))
    return {(doc.user_data[OWN_KB], doc.user_data[KIND], doc.ents[0].kb_id_) for doc in docs}


def expected(field):
    ids = {"firms": ("F1", "F2"), "towns": ("T1", "T2")}
    return {(str(field.resolve() / n / "entities.csv"), n, id) for n in ids for id in ids[n]}


def agent_of(folder):
    return tiny.load(folder, device="cpu").get_pipe("he2eel").agent


def stop_after(monkeypatch, stage):
    save_last = RunFolder.save_last

    def save_then_stop(folder, nlp, unfinished, log, recipe):
        save_last(folder, nlp, unfinished, log, recipe)
        if log[-1]["stage"] == stage:
            raise InterruptedError

    monkeypatch.setattr(RunFolder, "save_last", save_then_stop)
    return pytest.raises(InterruptedError)


def test_both_forms_of_corpus_map_alt_ids_by_each_texts_own_table(field):
    assert (
        read(field / "all.jsonl") == read(field, "train") == read(field, "dev") == expected(field)
    )


def test_a_converted_corpus_moves_with_its_tables(field, tmp_path):
    result = tiny.he2eel("convert", field / "all.jsonl", field / "made/all.spacy")
    assert "not in the KB" not in result.stdout
    moved = field.rename(tmp_path / "moved")
    assert read(moved / "made/all.spacy") == expected(moved)


@pytest.mark.parametrize("split", [None, "test"])
def test_a_folder_of_tables_gives_only_train_or_dev(field, split):
    with pytest.raises(He2eelError, match='needs split = "train" or "dev"'):
        read(field, split)


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"kb": "gone.csv"}, r"line 1: its table .*gone\.csv does not exist"),
        ({"kb": 3}, 'line 1: "kb" must be the path'),
        ({}, r"\[corpora.tables\] has texts that name no table"),
    ],
)
def test_a_text_without_its_table_is_refused_before_training(config, tmp_path, own, message):
    srsly.write_jsonl(tmp_path / "field/all.jsonl", [tiny.record("[Berby|T1]") | own])
    with pytest.raises(He2eelError, match=message):
        tiny.train(config, tmp_path / "out")
    assert not (tmp_path / "out/model-last").exists()


def test_a_layer_that_the_encoder_lacks_is_refused_before_training(config, tmp_path):
    with pytest.raises(He2eelError, match=r"stages\.distil\.layers .* from 0 to 2"):
        tiny.train(config, tmp_path / "out", "--stages.distil.layers=[0,3]")
    assert not (tmp_path / "out/model-last").exists()


def test_a_corpus_that_is_not_named_by_its_section_is_refused(config, tmp_path):
    with pytest.raises(He2eelError, match=r"corpora\.train"):
        tiny.train(config, tmp_path / "out", "--stages.supervised.corpus=train")


def test_every_stage_is_logged_and_dev_is_a_mean_over_its_tables(output):
    log = list(srsly.read_jsonl(output / "log.jsonl"))
    stages = ["word_vectors", "distil", *["supervised"] * 3, "low_level", "rl", "tuning"]
    assert [row["stage"] for row in log] == stages
    for row in log[2:]:
        assert row["link_f"] == pytest.approx(fmean([row["link_f/firms"], row["link_f/towns"]]))
    assert log[-1]["link_f"] > 0.9 and log[-1]["max_rounds"] == 2


def test_the_pipeline_is_cut_and_holds_no_table_and_links_to_a_new_one(output, tmp_path):
    best = output / "model-best"
    assert len(agent_of(best).encoder.transformer.encoder.layer) == 2
    assert not (best / "he2eel/kb").exists()
    assert not any(b"entities.csv" in path.read_bytes() for path in (best / "he2eel").iterdir())
    (new := tmp_path / "new.csv").write_text("id,name\nN1,Torsund\nN2,Kalsund\n")
    assert tiny.links(tiny.load(best, kb=str(new))("We met Torsund.")) == [("Torsund", "N1")]


def test_word_vectors_bring_the_synonyms_of_a_given_table_together(config, tmp_path, monkeypatch):
    pairs = list(zip(tiny.TOWNS[:6], tiny.TOWNS[6:], strict=True))
    rows = "".join(f"{name},{name},{alias}\n" for name, alias in pairs)
    (synonyms := tmp_path / "synonyms.csv").write_text(f"id,name,aliases\n{rows}")
    with stop_after(monkeypatch, "word_vectors"):
        options = ("--stages.word_vectors.synonyms", synonyms, "--stages.word_vectors.steps", 60)
        tiny.train(config, tmp_path / "out", *options)
    agent = agent_of(tmp_path / "out/model-last")

    def vectors(names):
        pieces = agent.tokenizer.names([name.lower() for name in names])
        sums = torch.stack([agent.word_vectors[list(own)].float().sum(0) for own in pieces])
        return torch.nn.functional.normalize(sums)

    names, aliases = map(vectors, zip(*pairs, strict=True))
    assert (names @ aliases.T).argmax(1).tolist() == list(range(len(pairs)))


def test_distilling_brings_the_kept_layers_nearer_to_the_whole(config, tmp_path, monkeypatch):
    losses = []
    for rate in (0, 0.002):
        options = ("--stages.distil.steps", 40, "--stages.distil.learn_rate", rate)
        with stop_after(monkeypatch, "distil"):
            tiny.train(config, tmp_path / "out", "--stages.word_vectors.steps", 0, *options)
        losses += [row["loss_distil"] for row in srsly.read_jsonl(tmp_path / "out/log.jsonl")]
    assert losses[1] < 0.8 * losses[0]


def test_a_run_resumed_after_each_stage_ends_with_the_same_weights(output, tmp_path):
    config = output.parent / "config.cfg"
    for stage in ("word_vectors", "distil", "supervised", "low_level"):
        with pytest.MonkeyPatch.context() as patch, stop_after(patch, stage):
            tiny.train(config, tmp_path / "out", "--resume")
    tiny.train(config, tmp_path / "out", "--resume")
    ours, theirs = (agent_of(run / "model-last").state_dict() for run in (tmp_path / "out", output))
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if not torch.equal(ours[name], theirs[name])] == []


def test_a_changed_table_cannot_be_resumed(config, tmp_path, monkeypatch):
    field = tmp_path / "field"
    tiny.he2eel("kb", "build", field / "kb", "--entities", field / "towns/entities.csv")
    srsly.write_jsonl(field / "all.jsonl", [tiny.record("[Berby|T1]") | {"kb": "kb"}])
    with stop_after(monkeypatch, "word_vectors"):
        tiny.train(config, tmp_path / "out")
    shutil.rmtree(field / "kb")
    tiny.he2eel("kb", "build", field / "kb", "--entities", field / "firms/entities.csv")
    with pytest.raises(He2eelError, match="cannot be resumed"):
        tiny.train(config, tmp_path / "out", "--resume")


def test_a_table_is_indexed_once_in_a_run(config, tmp_path, monkeypatch):
    built, build_index = [], indexing.build_index
    monkeypatch.setattr(indexing, "build_index", lambda *a: built.append(1) or build_index(*a))
    monkeypatch.setenv("HE2EEL_CACHE_MB", "0")
    tiny.train(config, tmp_path / "out", "--stages.supervised.epochs", 1)
    assert len(built) == len(TABLES)


def test_small_tables_are_closed_and_do_not_push_out_a_large_one(field, monkeypatch):
    monkeypatch.setattr(open_tables, "_MOST_OPEN", 1)
    (field / "large.csv").write_text("id,name\n" + "".join(f"{n},N{n}\n" for n in range(1000)))
    paths = [
        str(field / name) for name in ("large.csv", "firms/entities.csv", "towns/entities.csv")
    ]
    large, first, _ = map(open_tables.open_table, paths)
    assert open_tables.open_table(paths[0]) is large
    assert open_tables.open_table(paths[1]) is not first
    open_tables.close_tables()
