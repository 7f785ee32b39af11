"""The Docs that the commands make: spaCy's own, without its cost in a long run of characters."""

import base64
import json
import string
from random import Random

import pytest
import spacy
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from spacy.tokens import Doc

from spacy_he2eel import tokenizing
from spacy_he2eel.tokenizing import make_doc

ATTRIBUTES = ["ORTH", "SPACY", "IDX", "NORM", "SENT_START", "ENT_IOB", "HEAD", "DEP"]
WORDS = [
    "Norvik",
    "don't",
    "U.S.",
    "(C++)",
    ":",
    ")",
    "5km",
    "=" * 2,
    "北京。",
    "antidisestablishment",
]
WORDS += ["https://example.org/" + "a" * 240]
URLS = [
    "(https://example.org/wiki/" + "%E5%8C%97" * 900 + ").",
    "https://example.org/app#/?_a="
    + "(query:(match:'a-b',at:!(1,2)))," * 200
    + "(a:" * 12
    + ")" * 12,
    "https://example.org/?token=" + base64.urlsafe_b64encode(Random(0).randbytes(9000)).decode(),
]
COSTLY = {
    "one sign": lambda n: "=" * n,
    "brackets": lambda n: "".join(Random(0).choices("([{!?*}])", k=n)),
    "possessives": lambda n: "Ada" + "'s" * (n // 2),
    "currencies": lambda n: "US$" * (n // 3),
    "enclosed letters": lambda n: "(" * (n // 3) + "a" * n + ")" * (n // 3),
    "colons": lambda n: "a:b" * n,
}


@pytest.fixture(scope="module")
def english():
    return spacy.blank("en")


def assert_same(doc, expected):
    assert doc.to_array(ATTRIBUTES).tolist() == expected.to_array(ATTRIBUTES).tolist()


@settings(max_examples=40)
@given(st.lists(st.sampled_from([*WORDS, " ", " ", "\n", "\t", "\xa0"]), min_size=20, max_size=80))
def test_ordinary_text_gets_spacys_own_tokens(english, parts):
    text = (" ".join(parts[:10]) + "".join(parts[10:20]) + " " + " ".join(parts[20:]) + " ") * 4
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tokenizing, "_PASSAGE_CHARS", 7)
        assert_same(make_doc(english, text), english.make_doc(text))


@pytest.mark.parametrize(
    "run", [*URLS, "=" * 15, "我住在北京，他也是。" * 900], ids=lambda run: run[:24]
)
def test_a_long_url_a_rule_and_chinese_are_ordinary(english, run):
    text = f"See {run} for Norvik's rates."
    assert_same(make_doc(english, text), english.make_doc(text))


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.text("=(.:'s$a北\u0301🙂 \n", max_size=3), st.sampled_from([1, 40, 300])))
)
def test_the_text_is_unchanged(english, repeats):
    text = "".join(part * times for part, times in repeats[:5])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tokenizing, "_MAX_CHARS", 400)
        assert make_doc(english, text).text == text


@pytest.mark.parametrize("kind", COSTLY)
def test_what_the_rules_read_grows_with_the_length(english, kind, monkeypatch):
    tokenizer, reads = english.tokenizer, []
    suffix_search, url_match = tokenizer.suffix_search, tokenizer.url_match

    def cost(n_chars):
        reads.clear()
        counting = spacy.tokenizer.Tokenizer(
            english.vocab,
            prefix_search=tokenizer.prefix_search,
            suffix_search=lambda run: reads.append(len(run)) or suffix_search(run),
            url_match=lambda run: reads.append(len(run) * run.count(":")) or url_match(run),
            max_cache_size=0,
        )
        monkeypatch.setattr(english, "tokenizer", counting)
        make_doc(english, COSTLY[kind](n_chars))
        return sum(reads)

    assert cost(2000) <= 2.5 * cost(1000)


def test_names_in_and_beside_costly_runs_keep_their_tokens(english):
    rows = [{"id": n, "tags": "a,Norvik,b"} for n in range(520)]
    rule, minified = "*" * 300, json.dumps(rows, separators=(",", ":"))
    text = f"{rule}Lumo Inc.{rule} Ada {rule}\n{minified}"
    words, before = ([t.text for t in doc] for doc in (make_doc(english, text), english(text)))
    assert words[:6] == [rule, "Lumo", "Inc.", rule, "Ada", rule]
    assert words.count("Norvik") == before.count("Norvik") == 520


@pytest.mark.parametrize("encode", [base64.b64encode, base64.encodebytes])
def test_a_block_of_base64_is_one_token_but_a_list_of_names_is_not(english, encode):
    block, names = encode(Random(0).randbytes(57 * 80)).decode().strip(), "Norvik/LUMO/" * 400
    words = [token.text for token in make_doc(english, f"Ada {block} Lund {names}")]
    assert words[:3] == ["Ada", block, "Lund"] and words.count("Norvik") == 400


def test_the_pipelines_own_tokenizer_and_limit_are_used():
    nlp = spacy.blank("xx")
    nlp.tokenizer.add_special_case("NorvikBank", [{"ORTH": "Norvik"}, {"ORTH": "Bank"}])
    text = "NorvikBank " + "=" * 300 + "x"
    assert [token.text for token in make_doc(nlp, text)] == ["Norvik", "Bank", "=" * 300, "x"]
    nlp.max_length = 300
    with pytest.raises(ValueError, match="E088"):
        make_doc(nlp, text)
    nlp.max_length, nlp.tokenizer = 400, lambda text: Doc(nlp.vocab, text.split(" "), [True, False])
    assert [token.text for token in make_doc(nlp, text)] == text.split(" ")


@pytest.mark.parametrize("command", ["link", "evaluate", "baseline", "convert", "train's reader"])
def test_no_command_gives_spacy_a_long_rule(command, trained, table, write, tmp_path, monkeypatch):
    record = tiny.record(f"{string.punctuation * 10} We met [Norvik Bank|E1|ORG]. {'=' * 300}")
    texts, given, own = write("texts.jsonl", json.dumps(record)), [], spacy.Language.make_doc
    monkeypatch.setattr(spacy.Language, "make_doc", lambda n, t: given.append(t) or own(n, t))
    arguments = {
        "link": [texts, "--model", trained],
        "evaluate": [trained, texts],
        "baseline": [table, texts, "--dev", texts],
        "convert": [texts, tmp_path / "texts.spacy"],
    }
    if command in arguments:
        tiny.he2eel(command, *arguments[command])
    else:
        reader = spacy.registry.readers.get("spacy_he2eel.Corpus.v1")(path=str(texts))
        list(reader(spacy.blank("xx")))
    assert given and max(map(len, given)) < 100


def test_a_rule_across_a_page_is_one_token(english):
    rules = ["=" * 79, "+--------+-------+"]
    doc = make_doc(english, f"Norvik\n{rules[0]}\n{rules[1]} Bank")
    assert [token.text for token in doc if not token.is_space] == ["Norvik", *rules, "Bank"]
