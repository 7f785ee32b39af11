"""The he2eel pipeline component: its methods for linking, matching and training."""

import reprlib
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any

from spacy.kb import KnowledgeBase
from spacy.language import Language
from spacy.tokens import Doc, Span
from spacy.training import Example, validate_examples
from spacy.util import filter_spans
from spacy.vocab import Vocab
from thinc.api import Optimizer

from spacy_he2eel.agent.hugging_face import copy_encoder
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.corpora.verdicts import has_verdicts
from spacy_he2eel.inference.loop import Procedure
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.kb.store import Store
from spacy_he2eel.kb.urls import entity_url
from spacy_he2eel.learning.gradients import learn_from_texts
from spacy_he2eel.learning.samples import FINE_TUNING_NOISE, LabelledText, Noise
from spacy_he2eel.pipeline import explanation
from spacy_he2eel.pipeline.alignment import UNTYPED
from spacy_he2eel.pipeline.annotation import Links, Predicted, annotate
from spacy_he2eel.pipeline.gold import labelled_text
from spacy_he2eel.pipeline.matching import NameMatcher, queries_of
from spacy_he2eel.pipeline.persistence import SavableLinker
from spacy_he2eel.pipeline.scheduling import (
    batches_of,
    holding,
    link_batch,
    procedure_of,
    run_passes,
)
from spacy_he2eel.pipeline.scorer import spans_of
from spacy_he2eel.pipeline.settings import Tuning, Types
from spacy_he2eel.pipeline.why.inquiry import Inquiry, Question, as_it_came
from spacy_he2eel.pipeline.why.reasons import add_messages, answers


class Linker(SavableLinker):
    """Finds mentions and links them to a knowledge base."""

    _recorded: dict[Doc, Links] | None = None

    def explain(self, doc: Doc) -> list[dict[str, Any]]:
        """The decisions behind a linked Doc, in order, with their candidates, scores and why."""
        return self.explain_all([doc])[0]

    def explain_all(self, docs: Sequence[Doc]) -> list[list[dict[str, Any]]]:
        """As `explain` for each Doc, in less time."""
        made = [explanation.decisions(self.spans(doc)) for doc in docs]
        decided = {doc: own for doc, own in zip(docs, made, strict=True) if own}
        for batch in batches_of(decided, len(docs)):
            with self._inquiries(batch) as inquiries:
                for doc, inquiry in zip(batch, inquiries, strict=True):
                    add_messages(inquiry, decided[doc])
        return made

    def why(self, span: Span, kb_id: str | None = None) -> dict[str, Any]:
        """Why these words get their link, or none, or not the entity `kb_id`.

        The span's Doc is read again, with the KB and the settings as they are now.
        """
        if not isinstance(span, Span):
            raise He2eelError(f"why takes a Span, such as doc[0:2], and not {reprlib.repr(span)}.")
        return self.answer(span.doc, [Question(span.start_char, span.end_char, kb_id)])[0]

    def answer(self, doc: Doc, questions: Sequence[Question]) -> list[dict[str, Any]]:
        """As `why`, for any number of questions about one Doc's characters."""
        with self._inquiries([doc]) as (inquiry,):
            return answers(inquiry, questions)

    @contextmanager
    def _inquiries(self, docs: Sequence[Doc]) -> Iterator[list[Inquiry]]:
        """Links copies of the Docs, for questions that are asked in the `with` block."""
        aligner, kb, settings = self._ready(), _held(self.kb), self.settings
        fresh = [as_it_came(doc, settings.spans_key) for doc in docs]
        with holding(kb, aligner, settings):
            by_doc = run_passes(fresh, aligner, kb, settings, self.tuning, keep_scorings=True)
            yield [Inquiry(aligner.agent, layers, settings, self.tuning) for layers in by_doc]

    def to_displacy(self, doc: Doc) -> dict[str, Any]:
        """A linked Doc, for `displacy.render(..., style="ent", manual=True)`."""
        url_of = partial(entity_url, self.url_template)
        return explanation.displacy_data(doc, self.spans(doc), url_of)

    def records(self, doc: Doc) -> list[dict[str, Any]]:
        """A linked Doc's mentions as flat dicts, which make the rows of a data frame."""
        return explanation.records(self.spans(doc), partial(entity_url, self.url_template))

    def spans(self, doc: Doc) -> list[Span]:
        """A Doc's mentions: its entities, or the span group that `spans_key` names."""
        return spans_of(doc, self.settings.spans_key)

    def match(
        self,
        names: Iterable[Any],
        *,
        contexts: Iterable[Any] | None = None,
        allow_nil: bool = True,
        types: Types | None = None,
        top_k: int | None = None,
    ) -> list[dict[str, Any]]:
        """Link names that have no text around them: a dict for each, in order.

        A context is a string, or a row's other cells. With `allow_nil=False`, each name gets its
        best candidate however poor. `types` and `top_k` take the place of those settings.
        """
        if isinstance(types, Mapping):
            raise He2eelError("A name has no label, so `types` must be a list.")
        given: dict[str, Any] = {"types": types, "top_k": top_k}
        changes = {name: value for name, value in given.items() if value is not None}
        settings, queries = replace(self.settings, **changes), queries_of(names, contexts)
        aligner, kb = self._ready(), _held(self.kb)
        aligner.check_types(settings, kb)
        matcher = NameMatcher(aligner, kb, self.vocab, settings, self.tuning)
        return matcher.match(queries, allow_nil=allow_nil)

    def score(self, examples: Iterable[Example], **kwargs: Any) -> dict[str, Any]:
        """The scorer's figures for these examples, by name."""
        if self.settings.spans_key is not None:
            kwargs.setdefault("spans_key", self.settings.spans_key)
        return super().score(examples, **kwargs)

    @contextmanager
    def recording(self) -> Iterator[dict[Doc, Links]]:
        """Gathers the links of each Doc that this process annotates meanwhile."""
        self._recorded = recorded = dict[Doc, Links]()
        try:
            yield recorded
        finally:
            self._recorded = None

    @property
    def procedure(self) -> Procedure:
        """The rounds that the settings and the tuning ask for."""
        return procedure_of(self.settings, self.tuning)

    def __call__(self, doc: Doc) -> Doc:
        """Link one Doc, in place."""
        self.set_annotations([doc], self.predict([doc]))
        return doc

    def pipe(self, stream: Iterable[Doc], *, batch_size: int = 128) -> Iterator[Doc]:
        """Link Docs in place, `batch_size` at a time, and yield them in order."""
        for docs in batches_of(stream, batch_size):
            try:
                self.set_annotations(docs, self.predict(docs))
            except Exception as error:
                self.get_error_handler()(self.name, self, docs, error)
            else:
                yield from docs

    def predict(self, docs: Iterable[Doc]) -> list[list[Predicted]]:
        """Each Doc's links, for `set_annotations`. All are made with one version of the KB."""
        aligner, kb = self._ready(), _held(self.kb)
        return link_batch(list(docs), aligner, kb, self.settings, self.tuning)

    def set_annotations(self, docs: Iterable[Doc], scores: Sequence[list[Predicted]]) -> None:
        """Write into each Doc what `predict` gave for it."""
        for doc, predicted in zip(docs, scores, strict=True):
            links = annotate(doc, predicted, self.settings, self.tuning)
            if self._recorded is not None:
                self._recorded[doc] = links

    def initialize(
        self,
        get_examples: Callable[[], Iterable[Example]],
        *,
        nlp: Language | None = None,
        labels: list[str] | None = None,
        encoder_from: str | None = None,
        kb_loader: Callable[[Vocab], KnowledgeBase] | None = None,
    ) -> None:
        """Start from `pretrained`, else the component `encoder_from`, else the model's encoder.

        Args:
            get_examples: Gives the examples whose labels are taken, unless `labels` is passed.
            labels: The mention types to predict.
            encoder_from: The name of an initialised `transformer` component of `nlp`, to copy.
            kb_loader: Makes the KB to link to.
        """
        if kb_loader is not None:
            self.set_kb(kb_loader)
        if self.settings.pretrained is not None:
            if encoder_from is not None:
                problem = "`encoder_from` has no effect unless he2eel's `pretrained` is null."
                warnings.warn(problem, stacklevel=2)
            self._load_pretrained(afresh=True)
        elif encoder_from is not None and nlp is not None:
            source: Any = getattr(dict(nlp.components).get(encoder_from), "model", None)
            if getattr(source, "transformer", None) is None:
                raise He2eelError(
                    "`encoder_from` must name an initialised `transformer` component, "
                    f"not {encoder_from!r}."
                )
            self._shim.new_agent(copy_encoder(source.transformer, source.tokenizer))
        else:
            self._shim.new_agent()
        if self.settings.pretrained is None:
            self.tuning = Tuning(nil_threshold=0.5)
        if labels is None:
            # A verdict is on a link, and teaches no type.
            docs = (eg.reference for eg in get_examples() if not has_verdicts(eg.reference))
            labels = sorted({ent.label_ for doc in docs for ent in self.spans(doc)})
        labels = [label for label in labels if label != UNTYPED] or list(self.labels)
        self.agent.set_labels(list(dict.fromkeys([*labels, *self._added_labels])))

    def labelled_texts(
        self,
        examples: Iterable[Example],
        *,
        warn: bool = True,
        kb_of: Callable[[Doc], KnowledgeBase | None] = lambda _: None,
        links_of: Callable[[Doc], Iterable[Span]] | None = None,
    ) -> list[LabelledText]:
        """The examples as the losses read them: words, windows, gold mentions and a KB.

        Args:
            warn: Whether to warn of gold mentions that cannot be used as they are.
            kb_of: For a reference Doc, a KB to use in place of the component's, or None.
            links_of: For a reference Doc, its gold spans, in place of those that `spans` gives.

        Raises:
            He2eelError: The weights are of a layout that can only link.
        """
        own, problems, labelled = self._ready(), Counter[str](), []
        own.agent.require_trainable()
        aligner_for = cache(lambda kb: own if kb is None else own.for_another_kb())
        for example in examples:
            kb, reference = kb_of(example.reference), example.reference
            links = links_of(reference) if links_of else filter_spans(self.spans(reference))
            aligner, held = aligner_for(kb), _held(self.kb if kb is None else kb)
            in_group = links_of is None and self.settings.spans_key in reference.spans
            labelled.append(
                labelled_text(
                    *(aligner, example, held, links, problems),
                    is_in_group=in_group,
                    split_tokens=self.settings.split_tokens,
                )
            )
        for problem, count in problems.items() if warn else ():
            warnings.warn(f"{count} gold mention(s) {problem}.", stacklevel=2)
        return labelled

    def update(
        self,
        examples: Iterable[Example],
        *,
        drop: float = 0.0,
        sgd: Optimizer | None = None,
        losses: dict[str, float] | None = None,
    ) -> dict[str, float]:
        """Learn from a batch of examples, as in one step of the supervised stage.

        Args:
            drop: Not used: dropout is the model's own setting.
            sgd: Steps the weights. Without it, the gradients wait for `finish_update`.
            losses: The loss is added to it, under the component's name.

        Returns:
            `losses`, or a new dict if none was passed.
        """
        examples = list(examples)
        validate_examples(examples, "he2eel.update")
        losses = {} if losses is None else losses
        losses.setdefault(self.name, 0.0)
        noise = Noise() if self.settings.pretrained is None else FINE_TUNING_NOISE
        losses[self.name] += learn_from_texts(self.agent, self.labelled_texts(examples), noise)
        if sgd not in (None, False):
            self.finish_update(sgd)
        return losses


def _held(kb: KnowledgeBase) -> KnowledgeBase | Store:
    """What it holds now: `from_disk` would give a DiskKB another store."""
    return kb.store if isinstance(kb, DiskKB) else kb
