"""The starter's training corpus, drawn from a tiny encyclopedia."""

import gzip
import json
from pathlib import Path
from random import Random

import pytest
import tiny
from mishaps import run_script
from spacy.training import Example
from spacy.vocab import Vocab

from spacy_he2eel.formats.corpora.doc_bin import read_doc_bin
from spacy_he2eel.kb.store import Store
from spacy_he2eel.learning.samples import Noise, draw_sample
from spacy_he2eel.learning.supervised import supervised_losses
from spacy_he2eel.training.corpora import GIVEN_LINKS, OWN_KB, labelled_texts

FIRMS = [f"{a}{b}{c}" for a in "BDKMTV" for b in ("al", "or", "un") for c in ("dex", "mar", "vik")]
TERMS = [
    f"{kind} {thing}"
    for kind in ("secured", "floating", "junior", "foreign")
    for thing in ("loan", "bond", "note", "credit")
]


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    rows = [f"{firm}\t{firm} Bank\t{firm} Bank is a lender" for firm in FIRMS]
    rows += [f"X{n}\tThing {n}\tThing {n} is a thing" for n in range(301)]
    rows += ["Debt\tDebt\tDebt is an obligation"]
    rows += [f"{term}\t{term}\t" for term in TERMS]
    pages = [
        {"id": f"P{n}#0", **tiny.record(f"In May [{f} Bank|{f}] sold [debt|Debt] to Unlinked.")}
        for n, f in enumerate(FIRMS)
    ]
    pages += [{"id": f"{t}#0", **tiny.record(f"We took a [{t}|{t}].")} for t in TERMS]
    files = {
        "entities.tsv.gz": ["id\tname\tdescription", *rows],
        "aliases.tsv.gz": ["alias\tid\tcount", *(f"{firm} Bank\t{firm}\t1" for firm in FIRMS)],
        "paragraphs.jsonl.gz": map(json.dumps, pages),
    }
    for folder in ("wikipedia", "aida"):
        (data / folder).mkdir()
    for name, lines in files.items():
        (data / "wikipedia" / name).write_bytes(gzip.compress("\n".join(lines).encode()))
    tiny.write_corpus(data / "aida/train.jsonl", ["[Baldex|Baldex] met [Zorblat|NIL]."])
    run_script("starter/make_data", data, data / "out", "--no-domains")
    return data / "out"


@pytest.fixture(scope="module")
def docs(output):
    return [doc for doc, _ in read_doc_bin(output / "train.spacy", Vocab())]


def is_of_a_thesaurus(doc):
    return Path(doc.user_data[OWN_KB]).name.startswith("thesaurus")


def test_a_thesaurus_is_crowded_and_its_texts_reword_and_abbreviate(docs):
    texts = list(filter(is_of_a_thesaurus, docs))
    said = {span.text for doc in texts for span in doc.spans[GIVEN_LINKS]}
    assert any(text.isupper() for text in said)
    assert any(text.islower() and text not in (*TERMS, "debt") for text in said)
    assert len(Store.open(Path(texts[0].user_data[OWN_KB]))) > 2 * len(TERMS)


def test_every_link_is_in_the_kb_that_its_text_is_read_with(docs):
    ids = []
    for doc in docs:
        store = Store.open(Path(doc.user_data[OWN_KB]))
        for span in (*doc.ents, *doc.spans[GIVEN_LINKS]):
            assert span.kb_id_ == "NIL" or store.resolve_id(span.kb_id_)
            ids.append(span.kb_id_)
    assert "NIL" in ids and "Debt" in ids and any(" as " in id for id in ids)


def test_an_unlinked_name_teaches_nothing_and_other_words_are_outside(docs):
    for doc in (doc for doc in docs if "Unlinked" in doc.text):
        iob = {token.text: token.ent_iob_ for token in doc}
        if is_of_a_thesaurus(doc):
            assert set(iob.values()) == {""} and "debt" in doc.spans[GIVEN_LINKS][0].text
        else:
            assert (iob["Unlinked"], iob["sold"], iob["May"]) == ("", "O", "O")


def test_the_broad_kb_lacks_the_anchors_of_its_own_texts(output, docs):
    store, pages = Store.open(output / "kb"), [doc for doc in docs if "sold" in doc.text]
    own = {doc.ents[0].kb_id_ for doc in pages if Path(doc.user_data[OWN_KB]).name == "kb"}
    uncounted = {id for id, entity in store.entities(FIRMS).items() if not entity.table_count}
    assert own and uncounted == own


def test_one_batch_trains_on_texts_with_different_kbs(untrained, docs):
    linker = untrained.get_pipe("he2eel")
    examples = [Example(untrained.make_doc(doc.text), doc) for doc in docs]
    texts, rng = labelled_texts(linker, examples), Random(0)
    for doc, labelled in zip(docs, texts, strict=True):
        ids = [span.kb_id_ for span in (*doc.ents, *doc.spans[GIVEN_LINKS])]
        assert [mention.entity.id for mention in labelled.gold.mentions.values()] == ids
    samples = [draw_sample(linker.agent, t, t.text.windows[0], Noise(), rng) for t in texts]
    assert len({sample.view.lookup.store for sample in samples}) > 2
    assert supervised_losses(linker.agent, samples, noise=Noise(), rng=rng)["link"] > 0
