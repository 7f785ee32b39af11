"""What the component holds: its KB and its weights, each opened when first needed."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from spacy.kb import InMemoryLookupKB, KnowledgeBase
from spacy.pipeline import TrainablePipe
from spacy.vocab import Vocab
from thinc.api import Model
from torch import Tensor

from spacy_he2eel.agent.agent import Agent
from spacy_he2eel.errors import He2eelError
from spacy_he2eel.formats.tables.kb_files import is_table
from spacy_he2eel.formats.tables.reading import Reading
from spacy_he2eel.kb import DiskKB
from spacy_he2eel.kb.in_memory import copy_in_memory_kb
from spacy_he2eel.kb.index import EntityVectors
from spacy_he2eel.pipeline import placement, storage
from spacy_he2eel.pipeline.alignment import UNTYPED, Aligner
from spacy_he2eel.pipeline.settings import Settings, Tuning
from spacy_he2eel.pipeline.shim import AgentShim
from spacy_he2eel.pipeline.strings import NewVocab


class LinkerResources(TrainablePipe):
    """A pipe with a KB, and an agent on its device."""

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
        self._added_labels: list[str] = []
        self._device_choice, self._pid = placement.DeviceChoice(), os.getpid()

    @property
    def kb_if_any(self) -> KnowledgeBase | None:
        """The knowledge base: the one that was set, else the `kb` setting's, else `pretrained`'s.

        It is opened on first use: `spacy.load` runs the factory again, when its paths may be gone.
        """
        with placement.loading if self._kb is None else nullcontext():
            if self._kb is None and self.settings.kb is not None:
                self.set_kb(self.settings.kb)
            if self._kb is None and self.settings.pretrained is not None:
                self._kb = storage.read_pretrained_kb(self.settings.pretrained, self.vocab)
        return self._kb

    @property
    def kb(self) -> KnowledgeBase:
        """The knowledge base that it links to. Raises `He2eelError` if it has none."""
        if (kb := self.kb_if_any) is None:
            raise He2eelError(
                "he2eel has no knowledge base. Set `kb` to a KB folder or an entity table, "
                "or call `set_kb`."
            )
        return kb

    @contextmanager
    def linking_to(self, kb: KnowledgeBase) -> Iterator[None]:
        """Use this KB for a while, and then our own again, or none."""
        own = self._kb
        self.set_kb(kb)
        try:
            yield
        finally:
            self._kb = own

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

    @property
    def url_template(self) -> str | None:
        """The KB's pattern for an entity's address, if it has one."""
        return self.kb.url_template if isinstance(self.kb, DiskKB) else None

    def configure(self, **changes: Any) -> None:
        """Change settings for this process only: the pipeline's config stays as it is."""
        self.settings, self._aligner = replace(self.settings, **changes), None

    @contextmanager
    def configured(self, **changes: Any) -> Iterator[None]:
        """Change settings inside a `with` block.

        Neither the device nor a cache may depend on them.
        """
        before, self.settings = self.settings, replace(self.settings, **changes)
        try:
            yield
        finally:
            self.settings = before

    def entity_vectors(self, *, afresh: bool = False) -> EntityVectors | None:
        """The KB's entity vectors, or None where they are not used.

        Every index of the KB is opened on the way, or with `afresh` built again.
        """
        aligner, kb = self._ready(), self.kb
        if not isinstance(kb, DiskKB):
            return None
        aligner.words(kb.store, afresh=afresh)
        return aligner.vectors(kb.store, afresh=afresh)

    def set_word_vectors(self, vectors: Tensor) -> None:
        """Give the agent new word vectors, `[pieces, mention width]`. Each KB is indexed anew."""
        self.agent.set_word_vectors(vectors)
        self._aligner = None

    def make_kb_shareable(self) -> None:
        """Make the KB as it is saved: with no running text, and no index of what was removed."""
        if isinstance(kb := self.kb, DiskKB):
            kb.store.forget_text()
            if self._shim.agent is not None and kb.store.has_outdated_index:
                self.entity_vectors(afresh=True)

    @property
    def agent(self) -> Agent:
        """The weights, loaded and on their device."""
        return self._ready().agent

    @property
    def labels(self) -> tuple[str, ...]:
        """The mention types that it predicts."""
        return tuple(self._added_labels if self._shim.agent is None else self._shim.agent.labels)

    @property
    def label_data(self) -> list[str]:
        """The labels, as `initialize` takes them."""
        return list(self.labels)

    def add_label(self, label: str) -> int:
        """Add a mention type to learn. Returns 0 if it is known already, and 1 if not."""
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
