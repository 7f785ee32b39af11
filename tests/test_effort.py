"""The short cuts of inference, and batches that do not fit in memory."""

import pickle
import unicodedata
from functools import partial
from itertools import cycle
from random import Random
from types import SimpleNamespace

import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from rapidfuzz.distance import OSA
from spacy.kb import KnowledgeBase
from tiny import links, offered, scored_links

from spacy_he2eel.agent.encoder import ByteDropout
from spacy_he2eel.candidates.spelling import misspelt_rows
from spacy_he2eel.kb import hashes
from spacy_he2eel.kb.keys import alias_key, split_words
from spacy_he2eel.kb.store import Store
from spacy_he2eel.learning.gradients import add_gradients
from spacy_he2eel.learning.reinforcement import Algorithm, PolicyOptimisation
from spacy_he2eel.learning.samples import Noise, draw_sample
from spacy_he2eel.learning.supervised import supervised_losses

TEXTS = [tiny.record(marked)["text"] for marked in tiny.sentences(12, seed=4)]


def test_a_sure_link_needs_no_search_unless_a_long_list_is_wanted(released):
    assert offered(released(), "We met [Café Lumo|].") == ["E3"]
    assert offered(released(top_k=6, glance=True), "We met [Café Lumo|].") == ["E3"]
    for settings in ({"top_k": 6}, {"glance": False}):
        assert len(offered(released(**settings), "We met [Café Lumo|].")) == 5


def test_linking_asks_the_database_nothing(nlp, linker, monkeypatch):
    linker.kb.add("E8", name="Wibbet Tower")
    nlp("It rose.")  # The indexes are opened, and take in the edit.
    for method in ("_query", "_pages"):
        monkeypatch.setattr(Store, method, lambda _, sql, *__: pytest.fail(sql))
    docs = list(nlp.pipe([*TEXTS, "Norvik Shiping met Wibbet Tower and Zorblat."]))
    assert {"E1", "E3", "E4"} <= {ent.kb_id_ for doc in docs for ent in doc.ents}


def test_a_kb_that_answers_by_context_is_asked_about_each_mention(nlp, linker):
    class ByContext(KnowledgeBase):
        def get_candidates(self, mention):
            before = mention.doc[mention.start - 1].text
            return [SimpleNamespace(entity_=before, alias_=mention.text, prior_prob=1.0)]

    linker.set_kb(ByContext(nlp.vocab, 1))
    doc = nlp(tiny.gold_doc(nlp, "We met [Café Lumo|]. Then [Café Lumo|] rose."))
    assert [ent._.kb_candidates[0]["id"] for ent in doc.ents] == ["met", "Then"]


def test_a_huge_word_or_space_is_not_looked_up_whole(nlp, monkeypatch):
    asked, characters = [], hashes._characters
    monkeypatch.setattr(hashes, "_characters", lambda keys: asked.extend(keys) or characters(keys))
    doc = nlp(tiny.gold_doc(nlp, f"[{'x' * 9000}|] rose. We met [Café{' ' * 9000}Lumo|]."))
    assert doc.ents[-1].kb_id_ == "E3"
    assert max(map(len, asked)) < 4000


def test_the_tail_of_a_huge_word_is_no_context(nlp):
    texts = (f"{'x' * 1000}{tail * 500} We met [Ada Lund|]." for tail in ("|judge", "|singer"))
    first, second = (nlp(tiny.gold_doc(nlp, text)).ents[-1]._.kb_candidates for text in texts)
    assert first == second != []


def test_no_long_row_of_combining_marks_is_normalised(nlp, monkeypatch):
    given, normalize, marks = [], unicodedata.normalize, "\u0301\u0316"
    monkeypatch.setattr(unicodedata, "normalize", lambda f, s: given.append(s) or normalize(f, s))
    doc = nlp(tiny.gold_doc(nlp, f"a{marks * 500} rose. We met [Café Lumo|]."))
    assert links(doc)[-1] == ("Café Lumo", "E3")
    assert given and not any(marks * 16 in text for text in given)


def test_a_spawned_worker_shares_the_kbs_files_as_they_were(nlp, linker, monkeypatch):
    linker.kb.add("E8", name="Wibbet")
    linker.entity_vectors(afresh=True)  # Now neither part is in a folder.
    with monkeypatch.context() as patch:
        patch.setattr("spacy_he2eel.kb.workers.get_spawning_popen", object)
        sent = pickle.dumps(linker.kb.store)
    assert len(sent) < 1000 < len(pickle.dumps(linker.kb.store))
    shared = pickle.loads(sent)
    linker.kb.add("E9", name="Zorblat")
    assert set(shared.entities(["E8", "E9"])) == {"E8"}
    assert shared.index_files.files.keys() == linker.kb.store.index_files.files.keys() != set()


def test_a_name_that_its_shortlist_does_not_settle_gets_all_of_its_candidates(released):
    linker = (nlp := released()).get_pipe("he2eel")
    with linker.kb.store.edit() as writer:
        for number in range(7):
            writer.put_entity(f"W{number}", name=f"Wibbet {number}")
            writer.add_alias("Wibbet", f"W{number}", 10 - number)
    sizes = []
    discriminator = linker.agent.low_level.discriminator
    discriminator.register_forward_hook(lambda _, __, logits: sizes.append(len(logits)))
    discriminator.register_forward_hook(lambda _, __, logits: logits * 0)
    linker.configure(mentions="given", inference="pipeline")
    nlp(tiny.gold_doc(nlp, "[Wibbet|] rose."))
    shortlist, search = sizes  # NIL is one of each.
    assert shortlist == 6 and search > 8


def test_what_is_remembered_of_the_kb_is_forgotten_when_it_changes(nlp, linker):
    assert links(nlp("Zorblat rose.")) == [("Zorblat", "NIL")]
    linker.kb.add("E9", name="Zorblat")
    assert links(nlp("Zorblat rose.")) == [("Zorblat", "E9")]
    linker.kb.remove("E9")
    assert links(nlp("Zorblat rose.")) == [("Zorblat", "NIL")]


_KEYS = st.text("abé", min_size=4, max_size=6)


@given(st.lists(_KEYS, max_size=30), _KEYS.map(alias_key))
def test_a_look_up_of_misspellings_finds_every_key_that_is_one_edit_away(names, key):
    store = Store()
    with store.edit() as writer:
        for name in names:
            writer.put_entity(name)
    near = store.table.spellings(misspelt_rows(store.table, [key], "abe")[1]).tolist()
    expected = {name for name in names if OSA.distance(alias_key(name), key) <= 1}
    assert set(near) == (expected if len(key) >= 5 else set())


@given(st.text(st.characters(max_codepoint=127)))
def test_ascii_has_the_keys_and_words_that_it_has_among_other_text(text):
    assert alias_key(text) == alias_key(f"{text}—")
    assert split_words(text) == split_words(f"{text}—")


def test_dropout_zeroes_its_share_and_keeps_the_mean():
    dropped = ByteDropout(0.25)(torch.ones(333, 301))
    assert (dropped == 0).float().mean().item() == approx(0.25, abs=0.01)
    assert dropped.mean().item() == approx(1, abs=0.02)
    assert ByteDropout(0.25).eval()(torch.ones(9)).equal(torch.ones(9))


def run_out_of_memory(module, above):
    """Returns the sizes of the batches that were refused."""
    refused = []

    def check(_, inputs):
        if (size := len(inputs[0])) > above:
            refused.append(size)
            raise torch.OutOfMemoryError

    module.register_forward_pre_hook(check)
    return refused


@pytest.mark.parametrize("part", ["encoder", "low_level.vector_generator"])
def test_a_batch_that_does_not_fit_is_split_and_gives_the_same_links(nlp, linker, part):
    expected = [[approx(link, abs=1e-3) for link in scored_links(d)] for d in nlp.pipe(TEXTS)]
    refused = run_out_of_memory(linker.agent.get_submodule(part), above=2)
    assert [scored_links(doc) for doc in nlp.pipe(TEXTS)] == expected
    assert refused


def test_one_window_that_does_not_fit_is_an_error(nlp, linker):
    run_out_of_memory(linker.agent.encoder, above=0)
    with pytest.raises(torch.OutOfMemoryError):
        list(nlp.pipe(TEXTS))


def test_a_reinforcement_step_that_does_not_fit_is_split_and_gives_the_same_gradient(nlp, linker):
    agent, no_noise = linker.agent, Noise(**dict.fromkeys(vars(Noise()), 0.0))
    (text,) = linker.labelled_texts(tiny.examples(nlp, ["[Norvik Bank|E1] rose."]))
    starts = cycle([draw_sample(agent, text, text.text.windows[0], no_noise, Random(0))])

    def gradient():
        agent.zero_grad()
        PolicyOptimisation(agent, Algorithm(follow_gold=1), no_noise).step(starts, Random(0))
        return agent.low_level.discriminator.output[-1].weight.grad.cpu().numpy().copy()

    whole = gradient()
    refused = run_out_of_memory(agent.encoder, above=1)
    assert gradient() == approx(whole, rel=0.01, abs=1e-6)
    assert refused and whole.any()


def test_a_sample_from_a_long_text_holds_only_the_mentions_around_it(untrained):
    linker, marked = untrained.get_pipe("he2eel"), "[Norvik Bank|E1] rose. " * 2_000
    (text,) = linker.labelled_texts(tiny.examples(untrained, [marked.strip()]))
    window = text.text.windows[len(text.text.windows) // 2]
    view, gold = draw_sample(linker.agent, text, window, Noise(marked_up=1), Random(0))
    assert {b for b in text.gold.mentions if b.start_word in window.words} <= set(gold.mentions)
    assert 0 < len(view.state.links) < len(gold.mentions) < 1_100


def test_a_backward_pass_that_ran_out_of_memory_leaves_no_gradient_behind(untrained):
    linker, no_noise = untrained.get_pipe("he2eel"), Noise(**dict.fromkeys(vars(Noise()), 0.0))
    agent = linker.agent.eval()
    (text,) = linker.labelled_texts(tiny.examples(untrained, ["[Norvik Bank|E1] rose."]))
    samples = [draw_sample(agent, text, text.text.windows[0], no_noise, Random(0))] * 2

    def gradient():
        agent.zero_grad()
        losses = partial(supervised_losses, agent, noise=no_noise, rng=Random(0))
        add_gradients([agent], losses, samples)
        return agent.high_level.output.weight.grad.cpu().numpy().copy()

    def fail(_):
        hook.remove()
        failures.append(True)
        raise torch.OutOfMemoryError

    whole, failures = gradient(), []
    hook = agent.encoder.shapes.register_hook(fail)  # The last that the pass reaches.
    assert gradient() == approx(whole, abs=1e-4)
    assert failures
