"""Each of the paper's equations, against values worked out without the code under test."""

from math import exp, inf, log

import numpy as np
import pytest
import torch
from pytest import approx

from spacy_he2eel.agent.beam_search import search_names
from spacy_he2eel.agent.mention_policy import action_log_probs
from spacy_he2eel.agent.name_generator import NameGenerator, piece_log_probs
from spacy_he2eel.episode.entities import Entity
from spacy_he2eel.episode.gold import Gold, GoldMention, high_level_reward, low_level_return
from spacy_he2eel.episode.state import NIL_ENTITY, Link
from spacy_he2eel.episode.text import Bounds
from spacy_he2eel.episode.trie import NameTrie
from spacy_he2eel.learning import equations

BANK, SHIPPING = Entity("E1", "Norvik Bank"), Entity("E2", "Norvik Shipping")
NAMES = [(4,), (4, 5), (4, 5, 6), (4, 7), (8, 5), (8, 9, 9), (2,)]


@pytest.fixture
def tensor(device):
    return lambda values, **options: torch.tensor(values, device=device, **options)


@pytest.mark.parametrize(
    ("link", "reward"),
    [
        (Link(Bounds(0, 2), BANK, ()), 1),
        (Link(Bounds(3, 4), NIL_ENTITY, ()), 1),
        (None, 0),
        (Link(Bounds(0, 2), SHIPPING, ()), -0.25),
        (Link(Bounds(0, 2), NIL_ENTITY, ()), -0.25),
        (Link(Bounds(0, 1), BANK, ()), -0.25),
        (Link(Bounds(2, 3), NIL_ENTITY, ()), -0.25),
    ],
)
def test_eq_1_rewards_the_right_entity_on_the_right_words(link, reward):
    mentions = {Bounds(0, 2): GoldMention(BANK), Bounds(3, 4): GoldMention(NIL_ENTITY)}
    assert high_level_reward(link, Gold(mentions, np.ones(4, bool)), wrong=-0.25) == reward


def test_eq_2_is_a_softmax_over_the_legal_spans_and_the_terminal_action(tensor):
    logits = tensor([[[log(2), -inf], [log(4), log(3)]], [[-inf, -inf], [-inf, -inf]]])
    probabilities = action_log_probs(logits).exp().tolist()
    assert probabilities[0] == approx([0.2, 0, 0.4, 0.3, 0.1])
    assert probabilities[1] == [0, 0, 0, 0, 1]


def test_eq_3_rewards_only_the_right_name():
    assert low_level_return(True, wrong=-0.001) == 1
    assert low_level_return(False, wrong=-0.001) == -0.001


def test_eq_4_is_a_softmax_over_the_legal_pieces(tensor):
    logits = tensor([[log(1), log(3), log(4)]])
    assert piece_log_probs(logits, None).exp()[0].tolist() == approx([1 / 8, 3 / 8, 4 / 8])
    legal = tensor([[True, True, False]])
    assert piece_log_probs(logits, legal).exp()[0].tolist() == approx([1 / 4, 3 / 4, 0])


def test_eq_7_advantage(tensor):
    rewards, values, next_values = tensor([1.0, -1, 0]), tensor([2.0, 0.5, 1]), tensor([3.0, 1, 0])
    advantages = equations.advantage(rewards, values, next_values, discount=0.9)
    assert advantages.tolist() == approx([1.7, -0.6, -1])


def test_eq_7_gradient_is_the_advantage_times_the_score_function(tensor):
    # Both states have the probabilities 0.2, 0.3 and 0.5, and d log p(a) = one_hot(a) - p.
    logits = tensor([[log(2), log(3), log(5)]] * 2, requires_grad=True)
    advantages = tensor([2.0, -1.0], requires_grad=True)
    equations.actor_loss(logits.log_softmax(1)[[0, 1], [0, 2]], advantages).backward()
    ascent = (-2 * logits.grad).tolist()
    assert ascent[0] == approx([2 * 0.8, 2 * -0.3, 2 * -0.5])
    assert ascent[1] == approx([-1 * -0.2, -1 * -0.3, -1 * 0.5])
    assert advantages.grad is None


@pytest.mark.parametrize(
    ("confidences", "wrong", "value"),
    [([0.9, 0.25], -1, 0.8 - 0.5), ([0.9, 0.25], -0.5, 0.85 - 0.125), ([], -1, 0)],
)
def test_eq_8_sums_each_links_expected_reward(tensor, confidences, wrong, value):
    found = equations.state_value(tensor(confidences), wrong_reward=wrong)
    assert found.item() == approx(value, abs=1e-6)


@pytest.mark.parametrize(("max_ratio", "first_ratio"), [(inf, 4), (2.5, 2.5)])
def test_eq_9_gradient_weighs_each_step_by_return_and_ratio(tensor, max_ratio, first_ratio):
    # Two names with the returns 1 and -0.1. The ratios are 4 and 0.5, then 0.25 and 1.5.
    ours = tensor([[log(0.8), log(0.3)], [log(0.2), log(0.9)]], requires_grad=True)
    behaviour = tensor([[log(0.2), log(0.6)], [log(0.8), log(0.6)]], requires_grad=True)
    equations.off_policy_loss(ours, behaviour, tensor([1, -0.1]), max_ratio=max_ratio).backward()
    assert (-ours.grad).flatten().tolist() == approx([first_ratio, 0.5, -0.025, -0.15], rel=1e-5)
    assert behaviour.grad is None


def test_entropy_passes_over_impossible_actions(tensor):
    log_probs = tensor([[log(0.5), log(0.5), -inf], [0, -inf, -inf]])
    assert equations.entropy(log_probs).tolist() == approx([log(2), 0])


@pytest.fixture
def speller(device):
    """A random name generator, its start for two mentions, and a table of pieces."""
    policy = NameGenerator(span_width=6, piece_width=8, hidden=8).to(device)
    roots = policy.begin(torch.randn(2, 6).to(device), [(4, 5), (3,)])
    return policy, roots, torch.randn(10, 8).to(device)


def name_probabilities(speller, names, owners):
    policy, roots, table = speller
    steps = policy.follow(roots, names, np.array(owners), table)
    return [exp(log_prob) for log_prob in steps.step_log_probs.sum(1).tolist()]


def test_the_names_of_each_candidate_set_share_a_probability_of_one(speller):
    first, second = [*NAMES, ()], [(4, 5), (8, 5), ()]
    found = name_probabilities(speller, first + second, [0] * len(first) + [1] * len(second))
    assert sum(found[: len(first)]) == approx(1, abs=1e-5)
    assert sum(found[len(first) :]) == approx(1, abs=1e-5)
    assert found[len(first) :] == approx(name_probabilities(speller, second, [1] * 3), abs=1e-5)


def search(speller, width):
    policy, roots, table = speller
    trie = NameTrie((name, str(index)) for index, name in enumerate(NAMES))
    results = search_names(policy, roots, trie, table, width=width)
    return [[int(id) for node in nodes for id in trie.ids(node, 10)] for nodes in results]


@pytest.mark.parametrize("width", [1, 3])
def test_each_beam_ends_at_one_whole_name_of_the_kb(speller, width):
    for found in search(speller, width):
        assert len(found) == len(set(found)) == width
        assert set(found) <= set(range(len(NAMES)))


def test_a_beam_as_wide_as_the_kb_ranks_names_as_scoring_them_does(speller):
    for mention, found in enumerate(search(speller, len(NAMES))):
        scores = name_probabilities(speller, NAMES, [mention] * len(NAMES))
        assert found == sorted(range(len(NAMES)), key=lambda index: -scores[index])


def test_beam_search_finds_nothing_in_an_empty_kb(speller):
    policy, roots, table = speller
    assert search_names(policy, roots, NameTrie(()), table, width=5) == [[], []]
