"""Labelled text to a Doc with gold entities."""

from itertools import pairwise

from spacy.language import Language
from spacy.tokens import Doc

from spacy_he2eel.episode.language import LANGUAGE
from spacy_he2eel.episode.words import words_in
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.findings import Findings
from spacy_he2eel.formats.corpora.own_tables import KIND, OWN_KB
from spacy_he2eel.formats.corpora.records import DEFAULT_LABEL, LabelledText, Mention
from spacy_he2eel.formats.corpora.verdicts import set_rejected
from spacy_he2eel.tokenizing import make_doc

_INSIDE_A_WORD = "Kept for scoring, not for training: a span that starts or ends inside a word"


def record_to_doc(record: LabelledText, nlp: Language, findings: Findings | None = None) -> Doc:
    """A Doc with the record's mentions as entities, and its id and table in `user_data`.

    A token is split where a mention starts or ends inside it. If that is inside a word too, it
    is noted in `findings`.

    Raises:
        He2eelError: The text is longer than `nlp.max_length`, or the tokenizer changes it.
    """
    if len(record.text) > nlp.max_length:
        raise He2eelError(
            f"{record.place}: the text has {len(record.text):,} characters, and the limit is "
            f"{nlp.max_length:,}. Split it into shorter documents."
        )
    doc = make_doc(nlp, record.text)
    if doc.text != record.text:
        raise He2eelError(f"{record.place}: the tokenizer changed the text, so offsets are lost")
    if inside := [m for m in record.mentions if doc.char_span(m.start_char, m.end_char) is None]:
        if findings is not None:
            edges = _edges_of_words(doc)
            for start, end, *_ in inside:
                if not edges.issuperset((start, end)):
                    findings.note(_INSIDE_A_WORD, record.place, record.text[start:end])
        doc = _split_at_mentions(doc, record.mentions)
    set_mentions(doc, record.mentions, default="missing" if record.is_partial else "outside")
    doc.user_data["id"] = record.id
    if record.table:
        doc.user_data[OWN_KB] = record.table
    if record.kind:
        doc.user_data[KIND] = record.kind
    if record.language:
        doc.user_data[LANGUAGE] = record.language
    if record.rejected is not None:
        set_rejected(doc, record.rejected)
    return doc


def set_mentions(doc: Doc, mentions: list[Mention], *, default: str) -> None:
    """Set `doc.ents` to those mentions that start and end where tokens do.

    `default` is for the other tokens, as in `Doc.set_ents`: "outside" or "missing".
    """
    spans = [
        doc.char_span(m.start_char, m.end_char, label=m.label or DEFAULT_LABEL, kb_id=m.kb_id)
        for m in mentions
    ]
    doc.set_ents([span for span in spans if span is not None], default=default)


def _edges_of_words(doc: Doc) -> set[int]:
    return {t.idx + edge for t in doc for word in words_in(t.text, doc.lang_) for edge in word}


def _split_at_mentions(doc: Doc, mentions: list[Mention]) -> Doc:
    """The same text, with a token boundary at both ends of every mention."""
    text = doc.text
    starts, ends = {m.start_char for m in mentions}, {m.end_char for m in mentions}
    token_ends = {token.idx + len(token) for token in doc}
    trailing_spaces = {token.idx + len(token) for token in doc if token.whitespace_}
    cuts = {token.idx for token in doc} | token_ends | starts | ends | {len(text)}
    words: list[str] = []
    spaces: list[bool] = []
    for start, end in pairwise(sorted(cuts)):
        if start in trailing_spaces:
            spaces[-1] = True
        else:
            words.append(text[start:end])
            spaces.append(False)
    return Doc(doc.vocab, words=words, spaces=spaces)
