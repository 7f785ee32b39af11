"""The frozen sentence encoder's knowledge."""

import pickle
import shutil

import pytest
import spacy
import tiny
import torch
import transformers

from spacy_he2eel.errors import He2eelError

# Only the sentence encoder knows that the words of a row go together.
TOPICS = [
    ("bank", "mortgage"),
    ("tanker", "ferry"),
    ("singer", "opera"),
    ("judge", "trial"),
    ("cafe", "coffee"),
    ("farm", "barley"),
    ("mine", "copper"),
    ("school", "pupil"),
]
NEW_TOPICS = [("airline", "runway"), ("brewery", "lager")]


def save_sentence_encoder(folder):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    words += [word for topic in TOPICS + NEW_TOPICS for word in topic]
    transformers.BertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained(folder)
    shape = {"hidden_size": 48, "num_hidden_layers": 0, "num_attention_heads": 1}
    config = transformers.AutoConfig.for_model("bert", vocab_size=len(words), **shape)
    encoder = transformers.AutoModel.from_config(config)
    for parameter in encoder.parameters():
        torch.nn.init.zeros_(parameter)
    torch.nn.init.ones_(encoder.embeddings.LayerNorm.weight)
    table = encoder.get_input_embeddings().weight.data
    table[:5] = torch.eye(48)[0]
    table[5:] = torch.eye(48)[1 : len(words) // 2 - 1].repeat_interleave(2, dim=0)
    encoder.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def informed(tmp_path_factory, bert, device):
    """A trained pipeline, whose sentence encoder's folder is gone."""
    folder = tmp_path_factory.mktemp("topic")
    frozen = save_sentence_encoder(folder / "frozen")
    rows = [f"T{i},Norvik,{trade}" for i, (trade, _) in enumerate(TOPICS)]
    texts = [f"The {cue} . We met [Norvik|T{i}]." for i, (_, cue) in enumerate(TOPICS)]
    # Here only the other link says what the text is about.
    rows += [f"C{i},Berby,{cue}" for i, (_, cue) in enumerate(TOPICS)]
    pairs = [f"We met [Norvik|T{i}]. [Berby|C{i}] rose." for i in range(len(TOPICS))]
    config = tiny.write_project(
        folder,
        encoder=bert,
        entities="\n".join(["id,name,description", *rows]),
        train=(texts + pairs) * 12,
        dev=texts,
        settings={
            "components.he2eel.model.sentence_encoder": str(frozen),
            "stages.supervised.epochs": 4,
            "stages.noise.marked_up": 0.8,
        },
    )
    tiny.train(config, folder / "output", device=device)
    shutil.rmtree(frozen)
    return folder / "output" / "model-last"


def test_a_description_decides_though_it_shares_no_word_with_the_text(informed, device, tmp_path):
    (tmp_path / "kb.csv").write_text("id,name,description\nA,Norvik,airline\nB,Norvik,brewery\n")
    nlp = tiny.load(informed, device=device, kb=str(tmp_path / "kb.csv"))
    for cue, expected in (("runway", "A"), ("lager", "B")):
        assert tiny.offered(nlp, f"The {cue} . We met [Norvik|].")[0] == expected


def test_an_earlier_link_decides_though_its_entity_shares_no_word_either(
    informed, device, tmp_path
):
    rows = ["A,Norvik,airline", "B,Norvik,brewery", "RUNWAY,Berby,runway", "LAGER,Berby,lager"]
    (tmp_path / "kb.csv").write_text("\n".join(["id,name,description", *rows]))
    nlp = tiny.load(informed, device=device, kb=str(tmp_path / "kb.csv"))
    for neighbour, expected in (("RUNWAY", "A"), ("LAGER", "B")):
        assert tiny.offered(nlp, f"We met [Norvik|]. [Berby|{neighbour}] rose.")[0] == expected


def test_training_leaves_it_as_it_was(informed, tmp_path):
    saved = tiny.load(informed, device="cpu").get_pipe("he2eel").agent.sentence_encoder.transformer
    fresh = transformers.AutoModel.from_pretrained(save_sentence_encoder(tmp_path))
    assert all(
        tensor.equal(saved.state_dict()[name]) for name, tensor in fresh.state_dict().items()
    )


def test_a_copy_and_a_batch_give_the_same_scores(informed, device):
    nlp = tiny.load(informed, device=device)
    texts = [f"{'It rained. ' * n}The {cue} . We met Norvik." for n, cue in enumerate(TOPICS[0])]
    texts += ["", "It rained. " * 60 + "The ferry . We met Norvik."]
    copy = pickle.loads(pickle.dumps(nlp))
    together = [link for doc in nlp.pipe(texts) for link in tiny.scored_links(doc)]
    alone = [link for text in texts for link in tiny.scored_links(copy(text))]
    assert together
    assert together == [(*link[:-1], pytest.approx(link[-1], abs=0.01)) for link in alone]


def test_a_sentence_encoder_that_cannot_be_found_is_named(bert, table, tmp_path):
    config = tiny.linker_config(bert, table)
    config["model"]["sentence_encoder"] = str(tmp_path / "absent")
    nlp = spacy.blank("xx")
    nlp.add_pipe("he2eel", config=config)
    with pytest.raises(He2eelError, match=r"absent.*`sentence_encoder`"):
        nlp.initialize()
