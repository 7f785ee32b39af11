"""Stock spaCy at its defaults: `transformer`, `ner` and `entity_linker`."""

from collections.abc import Iterable, Sequence
from random import Random
from typing import Any

import spacy
from spacy.kb import InMemoryLookupKB
from spacy.language import Language
from spacy.tokens import Doc, Span
from spacy.training import Example
from spacy.util import minibatch
from thinc.api import get_current_ops
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.benchmark.subject import link_timed, timed
from spacy_he2eel.pipeline.component import Linker
from spacy_he2eel.temporary import temporary_folder

_FIT_DOCS, _FIT_BATCH_DOCS, _NER_EPOCHS = 100, 2, 4
_VECTOR_WIDTH = 64
# As in spaCy's own transformer pipelines.
_NER_MODEL = {
    "@architectures": "spacy.TransitionBasedParser.v2",
    "state_type": "ner",
    "extra_state_tokens": False,
    "hidden_width": 64,
    "maxout_pieces": 2,
    "use_upper": False,
    "tok2vec": {
        "@architectures": "spacy-transformers.TransformerListener.v1",
        "pooling": {"@layers": "reduce_mean.v1"},
    },
}


class StockPipeline:
    """It has the linker's candidates by alias, in an `InMemoryLookupKB`."""

    def __init__(self, ours: Language, linker: Linker, encoder: Any) -> None:
        self._linker, self._width = linker, encoder.config.hidden_size
        self.device = "cuda" if get_current_ops().name == "cupy" else "cpu"
        self._nlp = nlp = spacy.blank(ours.lang or "xx")
        nlp.add_pipe("sentencizer")
        with temporary_folder() as folder:
            _save_encoder(linker.agent, encoder, str(folder))
            transformer: Any = nlp.add_pipe("transformer", config={"model": {"name": str(folder)}})
            transformer.model.initialize()
        self._ner: Any = nlp.add_pipe("ner", config={"model": _NER_MODEL})
        self._entity_linker: Any = nlp.add_pipe("entity_linker")
        nlp.disable_pipe("entity_linker")

    def fit(self, references: Sequence[Doc]) -> None:
        """Train the heads alone, briefly: enough to find as many mentions as trained ones."""
        nlp, references = self._nlp, references[:_FIT_DOCS]
        spacy.util.fix_random_seed(0)
        encoded = nlp.pipe((doc.text for doc in references), disable=["ner"])
        copies = (Doc(nlp.vocab).from_bytes(doc.to_bytes()) for doc in references)
        examples = list(map(Example, encoded, map(nlp.get_pipe("sentencizer"), copies)))
        for example in examples:
            example.reference.ents = _learnable(example)
        self._offer_candidates(references)
        self._ner.model.get_ref("tok2vec").layers[0].set_dim("nO", self._width, force=True)
        for component, epochs in ((self._ner, _NER_EPOCHS), (self._entity_linker, 1)):
            component.initialize(lambda: examples, nlp=nlp)
            optimizer, rng = nlp.create_optimizer(), Random(0)
            for _ in range(epochs):
                for batch in minibatch(rng.sample(examples, len(examples)), _FIT_BATCH_DOCS):
                    component.update(batch, sgd=optimizer)

    def link_timed(self, references: Sequence[Doc]) -> tuple[list[Doc], float]:
        """Link the references' texts, and return the Docs and the seconds taken.

        The clock stops while the KB is filled with what the mentions found may mean.
        """
        docs, finding = link_timed(self._nlp, references)
        self._offer_candidates(docs)
        docs, linking = timed(lambda: list(self._entity_linker.pipe(docs)))
        return docs, finding + linking

    def _offer_candidates(self, docs: Iterable[Doc]) -> None:
        limit = self._linker.agent.architecture.max_candidates
        kb = InMemoryLookupKB(self._nlp.vocab, _VECTOR_WIDTH)
        kb.add_entity("none", 0, [1.0] * _VECTOR_WIDTH)  # spaCy refuses an empty KB.
        for alias, span in {ent.text: ent for doc in docs for ent in doc.ents}.items():
            offers = list(self._linker.kb.get_candidates(span))[:limit]
            for offer in offers:
                if not kb.contains_entity(offer.entity_):
                    rng = Random(offer.entity_)
                    kb.add_entity(offer.entity_, 1, [rng.gauss() for _ in range(_VECTOR_WIDTH)])
            if offers:
                priors = [0.999 * offer.prior_prob for offer in offers]  # Their sum is checked.
                kb.add_alias(alias, [offer.entity_ for offer in offers], priors)
        self._entity_linker.set_kb(lambda _: kb)


def _learnable(example: Example) -> list[Span]:
    """spaCy's `ner` fails on an entity that crosses a sentence, or is not on its tokens."""
    ents = example.reference.ents
    spans = (example.predicted.char_span(ent.start_char, ent.end_char) for ent in ents)
    return [
        ent
        for ent, span in zip(ents, spans, strict=True)
        if span and not any(token.is_sent_start for token in span[1:])
    ]


def _save_encoder(agent: Agent, transformer: Any, folder: str) -> None:
    backend = Tokenizer.from_str(agent.tokenizer.to_dict()["definition"])
    PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token=backend.id_to_token(transformer.config.pad_token_id or 0),
        model_max_length=agent.frame.capacity,
    ).save_pretrained(folder)
    transformer.save_pretrained(folder)
