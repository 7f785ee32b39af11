"""A batch takes as many copies between host and device, however many its mentions and docs."""

from collections import Counter
from random import Random

import pytest
import tiny
from simulated_gpu import simulated_gpus

from spacy_he2eel.agent.reviser import Reviser
from spacy_he2eel.training.plan import ReinforcementPlan, SupervisedPlan
from spacy_he2eel.training.stages import ReinforcementStage, SupervisedStage

# A sure link, a close call for a second round, and a name that is no alias.
TEXT = "We met [Café Lumo|E3|FAC]. Then [Norvik|E1|ORG] rose. [Zorblat|NIL|ORG] rose."
BATCHES = {"few": [TEXT], "many mentions": [" ".join([TEXT] * 12)], "many docs": [TEXT] * 8}
# Only some batches have a span to search for, and Algorithm 1 reads a batch twice.
# The first search also sends the table's vectors.
TWO_SEARCHES = Counter(to=2, numpy=2, tensor=3)
STEPS = {
    "supervised": (SupervisedStage, SupervisedPlan(epochs=1, batch_pieces=10_000)),
    "reward": (ReinforcementStage, {"method": "reward"}),
    "algorithm_1": (ReinforcementStage, {"method": "algorithm_1", "follow_gold": 1}),
}


@pytest.fixture
def gpus():
    with simulated_gpus() as gpus:
        yield gpus


@pytest.fixture(params=["the starter's parts", "every part"])
def on_gpu(request, trained, every_part, gpus):
    """Opens a new copy of the pipeline, with these settings."""

    def load(**settings):
        has_all = request.param == "every part"
        nlp = tiny.load(every_part if has_all else trained, device="cuda", **settings)
        agent = nlp.get_pipe("he2eel").agent
        if has_all:
            agent.set_reviser(Reviser().eval())
        nlp("it rained")  # The weights go to the device once, and the KB is indexed once.
        return nlp

    return load


def copies_in_linking(nlp, gpus, *, given=False):
    counts, n_links = {}, []
    for name, texts in {"warming up": [TEXT], **BATCHES}.items():
        marked = [
            text.replace("|E3|", "||").replace("|E1|", "||").replace("|NIL|", "||")
            for text in texts
        ]
        docs = [tiny.gold_doc(nlp, m) if given else tiny.record(m)["text"] for m in marked]
        gpus.copies.clear()
        n_links.append(sum(len(doc.ents) for doc in nlp.pipe(docs)))
        counts[name] = dict(gpus.copies)
    assert min(n_links[2:]) > 4 * n_links[1] > 0
    return [counts[name] for name in BATCHES]


@pytest.mark.parametrize("mentions", ["detect", "given"])
@pytest.mark.parametrize("candidates", ["all", "aliases"])
def test_in_linking(on_gpu, gpus, candidates, mentions):
    nlp, totals = on_gpu(candidates=candidates, mentions=mentions), []
    linker = nlp.get_pipe("he2eel")
    exact = linker.agent.architecture.link_features.index("exact")
    # However the model was trained, one entity of an alias is then sure, and two are a close call.
    linker.agent.low_level.discriminator.register_forward_hook(
        lambda _, inputs, logits: logits.masked_fill(inputs[0].features[:, exact] > 0, 30)
    )
    for max_rounds in (1, 3):
        with linker.configured(max_rounds=max_rounds):
            few, *many = copies_in_linking(nlp, gpus, given=mentions == "given")
        assert many == [few, few]
        totals.append(sum(few.values()))
    assert totals[1] > 1.3 * totals[0] > 0  # The later rounds were run.


@pytest.mark.parametrize("step", STEPS)
def test_in_a_step_of_training(on_gpu, gpus, step):
    counts = []
    for texts in BATCHES.values():
        nlp, (kind, plan) = on_gpu(), STEPS[step]
        linker = nlp.get_pipe("he2eel")
        labelled = linker.labelled_texts(tiny.examples(nlp, texts))
        if kind is ReinforcementStage:
            size = sum(len(own.text.windows) for own in labelled)
            sizes = {"batch_size": size, "parallel_episodes": size}
            plan = ReinforcementPlan(epochs=1, steps_per_epoch=1, **plan, **sizes)
        stage = kind(step, linker.agent, tiny.NO_NOISE, plan)
        stage.set_texts(labelled)
        gpus.copies.clear()
        assert stage.run_epoch(0, Random(0))["loss_link"] > 0
        counts.append(dict(gpus.copies))
    few, *many = counts
    assert few and all(not Counter(own) - Counter(few) - TWO_SEARCHES for own in many)


def test_a_copy_for_each_span_is_caught(on_gpu, gpus):
    def read_each(module, inputs, logits):
        for logit in inputs[0].mention_logits:
            logit.item()

    nlp = on_gpu()
    nlp.get_pipe("he2eel").agent.low_level.discriminator.register_forward_hook(read_each)
    few, *many = copies_in_linking(nlp, gpus)
    assert all(counts["item"] > few["item"] for counts in many)
