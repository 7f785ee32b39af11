"""The he2eel pipeline component."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

from spacy.kb import InMemoryLookupKB, KnowledgeBase
from spacy.language import Language
from spacy.pipeline import TrainablePipe
from spacy.tokens import Doc, Span
from spacy.training import Example, validate_examples
from spacy.util import filter_spans
from spacy.vocab import Vocab
from thinc.api import Model, Optimizer
from torch import Tensor

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.agent.hugging_face import copy_encoder
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.tables.kb_files import is_table
from spacy_he2eel.formats.tables.reading import Reading
from spacy_he2eel.inference.loop import Procedure
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.kb.in_memory import copy_in_memory_kb
from spacy_he2eel.kb.index import EntityVectors
from spacy_he2eel.kb.store import Store
from spacy_he2eel.kb.urls import entity_url
from spacy_he2eel.learning.gradients import learn_from_texts
from spacy_he2eel.learning.samples import LabelledText
from spacy_he2eel.pipeline import explanation, pickling, placement, storage
from spacy_he2eel.pipeline.alignment import UNTYPED, Aligner
from spacy_he2eel.pipeline.annotation import Links, Predicted, annotate
from spacy_he2eel.pipeline.gold import labelled_text
from spacy_he2eel.pipeline.matching import NameMatcher, queries_of
from spacy_he2eel.pipeline.scheduling import batches_of, link_batch, procedure_of
from spacy_he2eel.pipeline.scorer import spans_of
from spacy_he2eel.pipeline.settings import Settings, Tuning, Types
from spacy_he2eel.pipeline.shim import AgentShim
from spacy_he2eel.pipeline.strings import NewVocab
from spacy_he2eel.pipeline.weights import agent_from_bytes


class Linker(TrainablePipe):
    """Finds mentions and links them to a knowledge base."""

    def __init__(
        self,
        vocab: Vocab,
        model: Model,
        name: str = "he2eel",
        *,
        settings: Settings,
        scorer: Callable[..., dict[str, Any]] | None,
        new_vocab: NewVocab | None = None,
    ) -> None:
        super().__init__(vocab, model, name)
        self._new_vocab = new_vocab
        self.scorer, self.settings, self.tuning = scorer, settings, Tuning()
        self._kb: KnowledgeBase | None = None
        self._aligner: Aligner | None = None
        self._recorded: dict[Doc, Links] | None = None
        self._added_labels: list[str] = []
        self._device_choice, self._pid = placement.DeviceChoice(), os.getpid()

    @property
    def kb(self) -> KnowledgeBase:
        """Opened on first use: `spacy.load` runs the factory again, when its paths may be gone."""
        with placement.loading if self._kb is None else nullcontext():
            if self._kb is None and self.settings.kb is not None:
                self.set_kb(self.settings.kb)
            if self._kb is None and self.settings.pretrained is not None:
                self._kb = storage.read_pretrained_kb(self.settings.pretrained, self.vocab)
        if self._kb is None:
            raise He2eelError(
                "he2eel has no knowledge base. Set `kb` to a KB folder or an entity table, "
                "or call `set_kb`."
            )
        return self._kb

    def set_kb(
        self,
        kb: Any,
        *,
        columns: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        """Link to a KB or its folder, a table or its file, or what a spaCy KB loader returns.

        `columns` and `options` are for a table, as the settings `kb_columns` and `kb_options`.
        """
        if (columns or options) and (isinstance(kb, KnowledgeBase) or callable(kb)):
            raise He2eelError("`columns` and `options` are for a table, and this is a KB.")
        if not isinstance(kb, KnowledgeBase) and callable(kb):
            if not isinstance(kb := kb(self.vocab), KnowledgeBase):
                raise He2eelError(f"A loader must return a KnowledgeBase, not {type(kb).__name__}.")
        elif not isinstance(kb, KnowledgeBase):
            # The settings are about the table that they name, if they name one, and no folder.
            path = str(kb) if isinstance(kb, str | Path) else None
            if self.settings.kb in (None, path) and (not path or is_table(Path(path).expanduser())):
                columns = self.settings.kb_columns if columns is None else columns
                options = self.settings.kb_options if options is None else options
            kb = storage.read_kb(kb, self.vocab, Reading.of(columns, options))
        kb = copy_in_memory_kb(kb) if type(kb) is InMemoryLookupKB else kb
        with placement.loading:
            self._kb = kb

    def explain(self, doc: Doc) -> list[dict[str, Any]]:
        """The decisions behind a linked Doc, in order, each with its candidates and scores."""
        return explanation.decisions(self.spans(doc))

    def to_displacy(self, doc: Doc) -> dict[str, Any]:
        """A linked Doc, for `displacy.render(..., style="ent", manual=True)`."""
        url_of = partial(entity_url, self.url_template)
        return explanation.displacy_data(doc, self.spans(doc), url_of)

    def records(self, doc: Doc) -> list[dict[str, Any]]:
        """A linked Doc's mentions as flat dicts, which make the rows of a data frame."""
        return explanation.records(self.spans(doc), partial(entity_url, self.url_template))

    def spans(self, doc: Doc) -> list[Span]:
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
        if self.settings.spans_key is not None:
            kwargs.setdefault("spans_key", self.settings.spans_key)
        return super().score(examples, **kwargs)

    @property
    def url_template(self) -> str | None:
        return self.kb.url_template if isinstance(self.kb, DiskKB) else None

    def configure(self, **changes: Any) -> None:
        """Change settings for this process only: the pipeline's config stays as it is."""
        self.settings, self._aligner = replace(self.settings, **changes), None

    @contextmanager
    def configured(self, **changes: Any) -> Iterator[None]:
        """For a while, and for settings that neither the device nor the caches depend on."""
        before, self.settings = self.settings, replace(self.settings, **changes)
        try:
            yield
        finally:
            self.settings = before

    @contextmanager
    def recording(self) -> Iterator[dict[Doc, Links]]:
        """Gathers the links of each Doc that this process annotates meanwhile."""
        self._recorded = recorded = dict[Doc, Links]()
        try:
            yield recorded
        finally:
            self._recorded = None

    def entity_vectors(self, *, afresh: bool = False) -> EntityVectors | None:
        """The KB's, where they are used. Every index is opened, or with `afresh` built again."""
        aligner, kb = self._ready(), self.kb
        if not isinstance(kb, DiskKB):
            return None
        aligner.words(kb.store, afresh=afresh)
        return aligner.vectors(kb.store, afresh=afresh)

    def set_word_vectors(self, vectors: Tensor) -> None:
        """Give the agent these, `[pieces, mention width]`. Each KB is then indexed anew."""
        self.agent.set_word_vectors(vectors)
        self._aligner = None

    def make_kb_shareable(self) -> None:
        """As it is saved: with no running text, and no index that holds what was removed."""
        if isinstance(kb := self.kb, DiskKB):
            kb.store.forget_text()
            if self._shim.agent is not None and kb.store.has_outdated_index:
                self.entity_vectors(afresh=True)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self._added_labels if self._shim.agent is None else self._shim.agent.labels)

    @property
    def label_data(self) -> list[str]:
        return list(self.labels)

    def add_label(self, label: str) -> int:
        """A mention type to learn. Returns 0 if it is known already, and 1 if not."""
        if not isinstance(label, str):
            raise He2eelError(f"A label must be a string, not {label!r}.")
        self._load_pretrained()
        if label in (*self.labels, UNTYPED):
            return 0
        self._added_labels.append(label)
        self.vocab.strings.add(label)
        if self._shim.agent is not None:
            self._shim.agent.set_labels([*self.labels, label])
        return 1

    @property
    def agent(self) -> Agent:
        return self._ready().agent

    @property
    def procedure(self) -> Procedure:
        return procedure_of(self.settings, self.tuning)

    def __call__(self, doc: Doc) -> Doc:
        self.set_annotations([doc], self.predict([doc]))
        return doc

    def pipe(self, stream: Iterable[Doc], *, batch_size: int = 128) -> Iterator[Doc]:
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
        """Start from `pretrained`, else the component `encoder_from`, else the model's encoder."""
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
            labels = sorted(
                {ent.label_ for eg in get_examples() for ent in self.spans(eg.reference)}
            )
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
        """For each reference, `kb_of` may give a KB to use in place of ours."""
        own, problems, labelled = self._ready(), Counter[str](), []
        own.agent.require_trainable()
        aligner_for = cache(lambda kb: own if kb is None else own.for_another_kb())
        for example in examples:
            kb, reference = kb_of(example.reference), example.reference
            links = links_of(reference) if links_of else filter_spans(self.spans(reference))
            aligner, held = aligner_for(kb), _held(self.kb if kb is None else kb)
            in_group = links_of is None and self.settings.spans_key in reference.spans
            labelled.append(
                labelled_text(aligner, example, held, links, problems, is_in_group=in_group)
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
        """One step of the supervised stage. Dropout is the model's own, so `drop` is not used."""
        examples = list(examples)
        validate_examples(examples, "he2eel.update")
        losses = {} if losses is None else losses
        losses.setdefault(self.name, 0.0)
        losses[self.name] += learn_from_texts(self.agent, self.labelled_texts(examples))
        if sgd not in (None, False):
            self.finish_update(sgd)
        return losses

    def to_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> None:
        storage.write_folder(
            self._saved(with_kb="kb" not in exclude), Path(path), keep_kb="kb" in exclude
        )

    def from_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> Self:
        return self._restore(
            storage.read_folder(Path(path), self.vocab, with_kb="kb" not in exclude)
        )

    def to_bytes(self, *, exclude: Iterable[str] = ()) -> bytes:
        return storage.write_bytes(self._saved(with_kb="kb" not in exclude))

    def from_bytes(self, bytes_data: bytes, *, exclude: Iterable[str] = ()) -> Self:
        return self._restore(
            storage.read_bytes(bytes_data, self.vocab, with_kb="kb" not in exclude)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        kb = self._resolve_paths(with_kb=True)
        given = (self.vocab, self.model, self.name, self.settings, self.scorer)
        parts = pickling.Parts(*given, self.tuning, self._added_labels, kb)
        return pickling.reduced(Linker._from_parts, parts, self._device_choice)

    @classmethod
    def _from_parts(cls, parts: pickling.Parts) -> Self:
        linker = cls(*parts[:3], settings=parts.settings, scorer=parts.scorer)
        linker.tuning, linker._added_labels, linker._kb = parts.tuning, parts.added_labels, parts.kb
        return linker

    @property
    def _shim(self) -> AgentShim:
        return self.model.shims[0]

    def _ready(self) -> Aligner:
        aligner = self._aligner
        if aligner is None or aligner.agent is not self._shim.agent:
            with placement.loading:
                aligner = self._prepare()
        if self._pid != os.getpid() and aligner.agent.device.type != "cpu":
            placement.refuse_after_fork()
        return aligner

    def _prepare(self) -> Aligner:
        self._new_vocab = None  # From now on, Docs rely on its strings.
        self._load_pretrained()
        if (agent := self._shim.agent) is None:
            raise He2eelError(
                "he2eel has no weights yet. Call `nlp.initialize()` and train it, or set "
                "`pretrained` to a trained pipeline."
            )
        if self._aligner is None or self._aligner.agent is not agent:
            device = self._device_choice.resolve(self.settings.device)
            placement.place(agent, device, self.settings.precision)
            self._aligner = Aligner(agent, self._shim.get_spans, self.settings.candidates)
        return self._aligner

    def _load_pretrained(self, *, afresh: bool = False) -> None:
        with placement.loading:
            if (afresh or self._shim.agent is None) and self.settings.pretrained is not None:
                agent, self.tuning = storage.read_pretrained(self.settings.pretrained, self.vocab)
                self._shim.adopt(agent)

    def _resolve_paths(self, *, with_kb: bool) -> KnowledgeBase | None:
        """Read whatever the settings point to, so that a copy stands alone. Returns the KB."""
        self._load_pretrained()
        has_kb = with_kb and (self._kb is not None or self.settings.kb or self.settings.pretrained)
        if has_kb and self._shim.agent is not None:
            self.entity_vectors()  # Or every copy would index the KB for itself.
        return self.kb if has_kb else None

    def _saved(self, *, with_kb: bool) -> storage.Saved:
        kb, shim, settings = self._resolve_paths(with_kb=with_kb), self._shim, self.settings
        if kb is not None:
            self.make_kb_shareable()
        return storage.Saved(
            shim.to_bytes(), self.tuning, kb, settings.kb, shim.settings, settings.reading
        )

    def _restore(self, saved: storage.Saved) -> Self:
        with placement.loading:
            agent = agent_from_bytes(saved.weights) if saved.weights else None
            # Format 1 kept no record, and beside `pretrained` its settings were ignored.
            ignored = self._shim.settings if self.settings.pretrained else {}
            self._shim.adopt(agent, saved_with=saved.model_settings or ignored)
            self.tuning = saved.tuning
            if saved.may_hold_text and self._new_vocab is not None:
                self._new_vocab.forget_loaded_words(keep=set(self.labels))
            self._new_vocab = None
            if saved.kb is not None:
                # A `kb` that differs from the saved setting was passed to `spacy.load` on purpose.
                ours = self.settings
                is_same = (ours.kb, ours.reading) == (saved.kb_setting, saved.reading)
                self._kb = saved.kb if ours.kb is None or is_same else None
        return self


def _held(kb: KnowledgeBase) -> KnowledgeBase | Store:
    """What it holds now: `from_disk` would give a DiskKB another store."""
    return kb.store if isinstance(kb, DiskKB) else kb
