"""Which spans the high-level policy proposes: the table's matches, its budget, what it learns."""

from random import Random

import pytest
import spacy
import tiny

from spacy_he2eel.inference import loop
from spacy_he2eel.inference.high_level import score_spans, worth_linking
from spacy_he2eel.learning.optimizer import AgentOptimizer
from spacy_he2eel.learning.supervised import supervised_losses


def scored(nlp, texts):
    views = [sample.view for sample in tiny.plain_samples(nlp, texts)]
    return score_spans(nlp.get_pipe("he2eel").agent.eval(), views)


def by_surface(scores, grid):
    """For each text's first window, the values of a grid that are above 0."""
    found = [{} for _ in scores.views]
    for row, bounds, value in zip(*scores.spans_at(grid > 0), grid[grid > 0], strict=True):
        found[row][scores.views[row].state.text.surface(*bounds.tolist())] = value
    return found


def matches(nlp, *texts):
    """Of each text, the spans that the policy is told are like a name, and how like."""
    column = nlp.get_pipe("he2eel").agent.architecture.span_features.index("match_cosine")
    scores = scored(nlp, texts)
    return by_surface(scores, scores.evidence[..., column].numpy(force=True))


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("Abnormality of the kidney", "abnormalities of the kidney"),
        ("Cardiomyopathy, Dilated", "dilated cardiomyopathy"),
        ("Søllerbæk", "Soellerbaek"),
        ("Velorin beta", "Velorin β"),
        ("Kestrava 4", "Kestrava IV"),
        ("Tarvo Canary", "Tarvo Canaries"),
    ],
)
def test_the_table_matches_a_variant_of_a_name_added_later(bert, table, device, name, said):
    nlp, config = spacy.blank("xx"), tiny.linker_config(bert, table, max_mention_words=4)
    linker = nlp.add_pipe("he2eel", config={**config, "device": device, "candidates": "aliases"})
    nlp.initialize()
    assert said not in matches(nlp, f"We met {said} on Monday.")[0]
    linker.kb.add("new", name=name)
    assert matches(nlp, f"We met {said} on Monday.")[0][said] == pytest.approx(1, abs=0.01)
    assert tiny.offered(nlp, f"[{said}|]") == ["new"]
    linker.kb.remove("new")
    assert not tiny.offered(nlp, f"[{said}|]")


def test_a_word_that_most_names_have_is_cheap_to_leave_out(nlp, linker):
    linker.kb.add("rare", name="Wibbet Quexal")
    for number in range(300):
        linker.kb.add(f"C{number}", name=f"{'Zorblat' if number == 0 else number} Limited")
    (cosines,) = matches(nlp, "We met Zorblat and Wibbet.")
    assert cosines["Zorblat"] > 0.95 > 0.8 > cosines["Wibbet"]


def test_a_neighbouring_document_changes_no_match(nlp, linker):
    linker.kb.add("new", name="Wibbet Quexal Zorblat")
    texts = ["We met Zorblat", "Wibbet Quexal rose and Zorblat"]
    together = matches(nlp, *texts)
    assert together == [matches(nlp, text)[0] for text in texts] and any(together)


def test_terms_that_share_a_hash_are_both_matched(nlp, linker):
    for name in ("Plumless", "Buckeroo"):  # They have one CRC-32.
        linker.kb.add(name, name=name)
    assert {"Plumless", "Buckeroo"} <= set(matches(nlp, "We met Plumless. Buckeroo rose.")[0])


def test_many_edits_leave_few_segments_and_lose_no_name(nlp, linker):
    names = [f"{town} {other}" for town in tiny.TOWNS[:6] for other in tiny.TOWNS[6:]]
    for name in names:
        linker.kb.add(name, name=name)
        linker.entity_vectors()
    assert len(scored(nlp, ["it"]).views[0].lookup.words.segments) < 8
    assert all(name in found for name, found in zip(names, matches(nlp, *names), strict=True))


@pytest.mark.parametrize(("budget", "n_linked"), [(0.25, 13), (1, 28), (3, 55)])
def test_the_budget_bounds_the_spans_that_are_linked_and_keeps_the_best(
    load, monkeypatch, budget, n_linked
):
    """Twenty words have 55 spans that are no part of a name. Eight are outside the budget."""
    nlp, linked, link_spans = (
        load(model={"span_budget": budget}, inference="pipeline"),
        [],
        loop.link_spans,
    )

    def noting(agent, vectors, spans, **options):
        linked.extend(spans.surfaces)
        return link_spans(agent, vectors, spans, **options)

    monkeypatch.setattr(loop, "link_spans", noting)
    nlp.get_pipe("he2eel").agent.high_level.lift.bias.data += 100  # Every span is worth its cost.
    doc = nlp("it rained " * 7 + "Then we met Norvik Bank there")
    assert len(linked) == n_linked and ("Norvik Bank", "E1") in tiny.links(doc)


@pytest.mark.parametrize("failing", ["Norvik Bank", "Café Lumo"])
def test_training_proposes_the_mentions_that_the_low_level_gets_right(nlp, linker, failing):
    """Both are labelled as mentions alike, so only the low level's success tells them apart."""
    right = {"Norvik Bank": "E1", "Café Lumo": "E3"}
    texts = [f"We met [{name}|{'E5' if name == failing else id}]." for name, id in right.items()]
    agent, samples = linker.agent.eval(), tiny.plain_samples(nlp, texts)
    agent.low_level.requires_grad_(False)  # It never learns the odd answer.
    optimizer = AgentOptimizer(agent)

    def proposed():
        scores = scored(nlp, texts)
        flagged = by_surface(scores, worth_linking(agent, scores))
        return [name for name, found in zip(right, flagged, strict=True) if name in found]

    def train():
        for _ in range(60):
            supervised_losses(agent, samples, tiny.NO_NOISE, Random(0))["worth"].backward()
            optimizer.step(learn_rate=0.05, encoder_learn_rate=0)

    assert proposed() == list(right)
    train()
    assert proposed() == [name for name in right if name != failing]
    samples = tiny.plain_samples(nlp, [f"We met [{name}|{id}]." for name, id in right.items()])
    train()
    assert proposed() == list(right)
