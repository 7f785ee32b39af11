"""Encoders that differ from BERT in their tokenizer or their arithmetic."""

import pytest
import spacy
import tiny
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from spacy_he2eel.agent.tokenizer import PieceTokenizer

SPECIAL = {"cls_token": "<s>", "sep_token": "</s>", "unk_token": "<unk>"}
PIECES = ["▁", "▁Ada", "▁s", "▁'", "'", "s", "▁我", "我", "住在", "北京", "▁北京", "。", "▁rose"]


def sentencepiece():
    """Built as XLM-R's is."""
    scored = [(piece, -1.0) for piece in (*SPECIAL.values(), *PIECES)]
    backend = Tokenizer(models.Unigram(scored, unk_id=2))
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    backend.pre_tokenizer = pre_tokenizers.Sequence(steps)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **SPECIAL)


def pieces_of(tokenizer, *words):
    """A word that starts with a space comes after one."""
    found = tokenizer.words([word.strip() for word in words], [word[0] == " " for word in words])
    return [piece for word in found for piece in word]


@pytest.mark.parametrize("words", [[" Ada", "'s", " rose"], [" 我", "住在", "北京", "。"]])
def test_words_get_the_pieces_of_the_running_text(words):
    theirs = sentencepiece()
    saved = PieceTokenizer.from_hugging_face(theirs).to_dict()
    running = theirs.encode("".join(words), add_special_tokens=False)
    assert pieces_of(PieceTokenizer(**saved), *words) == running
    del saved["adds_word_start"]  # As the first release saved it, and trained its weights.
    singly = [piece for word in words for piece in theirs.encode(word, add_special_tokens=False)]
    assert pieces_of(PieceTokenizer(**saved), *words) == singly != running


def test_text_cannot_end_a_window():
    tokenizer = PieceTokenizer.from_hugging_face(sentencepiece())
    assert not {*tokenizer.opening, *tokenizer.closing} & {*pieces_of(tokenizer, " </s>", "<s>")}


def test_an_encoder_that_cannot_run_in_bf16_runs_in_fp32(bert, table, tmp_path):
    own = transformers.AutoConfig.from_pretrained(bert).to_dict()
    sizes = {key: own[key] for key in own if key.endswith("_size") or key.startswith("num_")}
    config = transformers.AutoConfig.for_model("deberta", relative_attention=True, **sizes)
    encoder = transformers.AutoModel.from_config(config)
    encoder.save_pretrained(tmp_path / "deberta")
    transformers.AutoTokenizer.from_pretrained(bert).save_pretrained(tmp_path / "deberta")

    def run(precision):
        spacy.util.fix_random_seed(0)
        nlp, settings = spacy.blank("xx"), tiny.linker_config(tmp_path / "deberta", table)
        nlp.add_pipe("he2eel", config=settings | {"precision": precision})
        nlp.initialize()
        links = tiny.scored_links(nlp(tiny.gold_doc(nlp, "[Norvik|] rose.")))
        assert nlp.update(tiny.examples(nlp, ["[Norvik Bank|E1] rose."]))["he2eel"] > 0
        return links

    with pytest.raises(RuntimeError), torch.autocast("cpu", torch.bfloat16):
        encoder(torch.ones(1, 3, dtype=torch.long))
    assert run("bf16") == run("fp32")
