"""What the hierarchy is for: the actor learns from reward, and earlier links inform later ones."""

import math
from itertools import cycle
from random import Random
from statistics import fmean

import pytest
import tiny
import torch
from tiny import NO_NOISE, plain_samples

from spacy_he2eel.inference.high_level import score_spans
from spacy_he2eel.learning import rollout
from spacy_he2eel.learning.gradients import add_gradients
from spacy_he2eel.learning.judging import judge, labels_of
from spacy_he2eel.learning.optimizer import AgentOptimizer
from spacy_he2eel.learning.reinforcement import Algorithm, PolicyOptimisation
from spacy_he2eel.learning.reward import reward_losses
from spacy_he2eel.learning.rollout import Transition, act, judged_log_probs
from spacy_he2eel.learning.samples import Noise
from spacy_he2eel.learning.supervised import read_samples
from spacy_he2eel.pipeline.settings import Tuning


def fix_confidence(agent, monkeypatch, confidence):
    """Only sure mentions are proposed, and D gives each one's first candidate this."""

    def logits(module, inputs, own):
        is_first = inputs[0].owners.diff(prepend=own.new_tensor([-1])) != 0
        return torch.where(is_first, math.log(confidence / (1 - confidence)), -30)

    agent.low_level.discriminator.register_forward_hook(logits)
    monkeypatch.setattr(rollout, "worth_linking", lambda _, scores: scores.host_logits > 0)


def test_the_critic_values_each_state_of_an_episode_by_its_discriminator(nlp, linker, monkeypatch):
    fix_confidence(agent := linker.agent, monkeypatch, 0.8)  # So each open mention is worth 0.6.
    starts = cycle(plain_samples(nlp, ["[Norvik Bank|E1] rose. We met [Café Lumo|E3]."]))
    algorithm = Algorithm(
        discount=0.5, follow_gold=1, parallel_episodes=1, memory_size=1, low_level_rate=0
    )
    optimisation, rng = PolicyOptimisation(agent, algorithm, NO_NOISE), Random(0)
    steps = [optimisation.step(starts, rng)[1] for _ in range(3)]
    assert [step["value"] for step in steps] == pytest.approx([1.2, 0.6, 0], abs=1e-5)
    gains = [step["advantage"] - step["reward"] for step in steps]
    assert gains == pytest.approx([0.5 * 0.6 - 1.2, -0.6, 0], abs=1e-5)


@pytest.mark.parametrize("term", ["choice", "name"])
def test_the_off_policy_update_alone_makes_the_gold_entity_likelier(every_part, monkeypatch, term):
    nlp, rng = tiny.load(every_part, device="cpu"), Random(0)
    agent, samples = nlp.get_pipe("he2eel").agent, plain_samples(nlp, ["[Norvik|E2] rose."])

    def of_the_term(modules, losses_of, batch):
        return add_gradients(modules, lambda part: {term: losses_of(part)[term]}, batch)

    def gold_probability():
        scores, labels = read_samples(agent.eval(), samples, NO_NOISE, rng)
        judged = judge(agent, samples, scores, labels, NO_NOISE, rng)
        reading, logits = judged.scores
        if term == "name":
            logits = reading.names.trajectories.step_log_probs.sum(1)
        return reading.table(logits).softmax(1)[reading.present][judged.is_gold].min()

    monkeypatch.setattr("spacy_he2eel.learning.reinforcement.add_gradients", of_the_term)
    before = gold_probability()
    optimisation = PolicyOptimisation(agent, Algorithm(actor_rate=0, max_episode_steps=1), NO_NOISE)
    optimizer = AgentOptimizer(agent)
    for _ in range(15):
        optimisation.step(cycle(samples), rng)
        optimizer.step(learn_rate=0.005, encoder_learn_rate=0)
    assert before < 0.8 and gold_probability() > 0.9


@pytest.mark.parametrize(("confidence", "change"), [(0.8, -1), (0.2, 1)])
def test_the_critic_decides_whether_stopping_early_was_good(
    nlp, linker, monkeypatch, confidence, change
):
    """Stopping earns nothing, so only the value of the open mention can move the actor."""
    agent, (sample,) = linker.agent, plain_samples(nlp, ["[Norvik Bank|E1] rose."])
    fix_confidence(agent, monkeypatch, confidence)
    stop = [Transition(sample, None, 0.0)]
    monkeypatch.setattr("spacy_he2eel.learning.reinforcement.act", lambda *_, **__: stop)

    def log_chance_of_stopping():
        logits = score_spans(agent.eval(), [sample.view]).logits
        return judged_log_probs(logits, labels_of([sample], logits.shape[2]))[0, -1].item()

    before = log_chance_of_stopping()
    algorithm = Algorithm(low_level_rate=0, mention_loss_weight=0, parallel_episodes=1)
    PolicyOptimisation(agent, algorithm, NO_NOISE).step(cycle([sample]), Random(0))
    AgentOptimizer(agent).step(learn_rate=0.002, encoder_learn_rate=0)
    assert change * (log_chance_of_stopping() - before) > 0.1


def test_the_actors_update_alone_raises_reward(nlp, linker):
    agent, rng = linker.agent, Random(0)
    with torch.no_grad():  # The agent can still link a mention, but doubts every span alike.
        for parameter in agent.high_level.parameters():
            parameter.normal_(std=0.05)
        agent.high_level.output.bias.fill_(-1.5)
    texts = ["[Norvik Bank|E1] rose.", "We met [Café Lumo|E3].", "Then [Norvik Shipping|E2] rose."]
    samples = plain_samples(nlp, texts)

    def mean_reward():
        steps = act(agent.eval(), samples * 50, rng, wrong_reward=-1, follow_gold=0)
        return fmean(step.reward for step in steps)

    weights = {name: tensor.clone() for name, tensor in agent.state_dict().items()}
    before = mean_reward()
    algorithm = Algorithm(
        low_level_rate=0,
        mention_loss_weight=0,
        follow_gold=0,
        parallel_episodes=12,
        batch_size=12,
        memory_size=24,
        max_episode_steps=1,
    )
    optimisation, optimizer = PolicyOptimisation(agent, algorithm, Noise()), AgentOptimizer(agent)
    starts = cycle(samples)
    for _ in range(60):
        losses, _ = optimisation.step(starts, rng)
        assert list(losses) == ["actor"]
        optimizer.step(learn_rate=0.005, encoder_learn_rate=0.005)

    changed = [name for name, now in agent.state_dict().items() if not now.equal(weights[name])]
    assert {name.split(".")[0] for name in changed} == {"high_level"}
    # Stopping at once would earn 0, so the agent has learned to pick the mention.
    assert before < -0.2
    assert mean_reward() > 0.8


def test_the_reward_for_f1_alone_teaches_both_levels(nlp, linker):
    agent, rng = linker.agent, Random(0)
    with torch.no_grad():  # It doubts every mention, and any outcome is as good as another.
        for layer in (agent.high_level, agent.low_level.discriminator.output[-1]):
            for parameter in layer.parameters():
                parameter.mul_(0.1)
    texts = ["[Norvik Bank|E1] rose.", "We met [Café Lumo|E3].", "Then [Norvik Shipping|E2] rose."]
    samples, optimizer = plain_samples(nlp, texts), AgentOptimizer(agent)
    linker.tuning = Tuning()

    def sure_links():
        ents = (ent for text in texts for ent in nlp(tiny.record(text)["text"]).ents)
        return [ent.kb_id_ for ent in ents if ent.kb_id_ != "NIL" and ent._.kb_score > 0.9]

    assert sure_links() == []
    for _ in range(40):
        reward_losses(agent.eval(), samples, NO_NOISE, rng, reward_weight=1)["reward"].backward()
        optimizer.step(learn_rate=0.01, encoder_learn_rate=0)
    assert sure_links() == ["E1", "E3", "E2"]


# Each town has a club called United, and a nickname in letters that the encoder cannot read.
# Only the KB knows which town a nickname means, so only that link can tell which club is meant.
NICKNAMES = {town: f"Ω{letter}" for town, letter in zip(tiny.TOWNS, "αβγδεζηθικλμ", strict=True)}
SEEN, (EAST, WEST) = tiny.TOWNS[:-2], tiny.TOWNS[-2:]
FRAMES = ["{club} won in {town}.", "In {town} {club} won."]


def towns_table(nicknames):
    rows = [f"{t},{t},{nick}\n{t}-club,United ({t}),United\n" for t, nick in nicknames.items()]
    return "id,name,aliases\n" + "".join(rows)


@pytest.fixture(scope="session")
def clubs(tmp_path_factory, bert, device):
    folder = tmp_path_factory.mktemp("clubs")
    texts = [
        frame.format(club=f"[United|{town}-club]", town=f"[{NICKNAMES[town]}|{town}]")
        for frame in FRAMES
        for town in SEEN
    ]
    config = tiny.write_project(
        folder,
        encoder=bert,
        entities=towns_table({town: NICKNAMES[town] for town in SEEN}),
        train=texts * 15,
        dev=texts,
        settings={
            "stages.supervised.epochs": 2,
            "stages.noise.marked_up": 0.8,
            "stages.supervised.batch_pieces": 128,
            "stages.rl.method": "algorithm_1",
        },
    )
    tiny.train(config, folder / "output", device=device)
    return folder / "output" / "model-last"


@pytest.fixture
def clubs_with(clubs, tmp_path, device):
    """The pipeline on a KB of two towns that training never showed, one of them called Ωω."""

    def load(town, **settings):
        table = tmp_path / f"{town}.csv"
        table.write_text(towns_table({EAST: "", WEST: "", town: "Ωω"}), encoding="utf-8")
        return tiny.load(clubs, kb=str(table), threshold=0, device=device, **settings)

    return load


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize(("mode", "n_right"), [("pipeline", 1), ("hierarchical", 2), ("exact", 2)])
def test_only_hierarchical_inference_gets_the_club_right_for_both_towns(
    clubs_with, frame, mode, n_right
):
    text = frame.format(club="United", town="Ωω")
    found = {
        town: dict(tiny.links(clubs_with(town, **tiny.INFERENCES[mode])(text)))
        for town in (EAST, WEST)
    }
    assert [links["Ωω"] for links in found.values()] == [EAST, WEST]
    assert sum(links["United"] == f"{town}-club" for town, links in found.items()) == n_right


@pytest.mark.parametrize("gap", ["", "It rained. " * 20], ids=["same window", "another window"])
def test_changing_the_earlier_link_changes_the_answer(clubs_with, gap):
    nlp = clubs_with(EAST, mentions="given")
    for town in (EAST, WEST):
        doc = nlp(tiny.gold_doc(nlp, f"In [Ωω|{town}] {gap}[United|] won."))
        assert tiny.links(doc) == [("Ωω", town), ("United", f"{town}-club")]
