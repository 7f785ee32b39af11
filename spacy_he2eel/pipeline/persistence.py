"""The component to and from a folder, bytes, or another process."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from spacy.kb import KnowledgeBase

from spacy_he2eel.pipeline import pickling, placement, storage
from spacy_he2eel.pipeline.resources import LinkerResources
from spacy_he2eel.pipeline.weights import agent_from_bytes


class SavableLinker(LinkerResources):
    """Every copy stands alone: it needs none of the paths in the settings."""

    def to_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> None:
        """Save the weights and the KB into a folder. `exclude` may hold "kb"."""
        storage.write_folder(
            self._saved(with_kb="kb" not in exclude), Path(path), keep_kb="kb" in exclude
        )

    def from_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> Self:
        """Load what `to_disk` saved, in place of our own, and return the component."""
        return self._restore(
            storage.read_folder(Path(path), self.vocab, with_kb="kb" not in exclude)
        )

    def to_bytes(self, *, exclude: Iterable[str] = ()) -> bytes:
        """What `to_disk` would save, as one message."""
        return storage.write_bytes(self._saved(with_kb="kb" not in exclude))

    def from_bytes(self, bytes_data: bytes, *, exclude: Iterable[str] = ()) -> Self:
        """Load what `to_bytes` gave, in place of our own, and return the component."""
        return self._restore(
            storage.read_bytes(bytes_data, self.vocab, with_kb="kb" not in exclude)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        kb = self._resolve_paths(with_kb=True)
        given = (self.vocab, self.model, self.name, self.settings, self.scorer)
        parts = pickling.Parts(*given, self.tuning, self._added_labels, kb)
        return pickling.reduced(type(self)._from_parts, parts, self._device_choice)

    @classmethod
    def _from_parts(cls, parts: pickling.Parts) -> Self:
        linker = cls(*parts[:3], settings=parts.settings, scorer=parts.scorer)
        linker.tuning, linker._added_labels, linker._kb = parts.tuning, parts.added_labels, parts.kb
        return linker

    def _resolve_paths(self, *, with_kb: bool) -> KnowledgeBase | None:
        """Read whatever the settings point to, so that a copy stands alone. Returns the KB."""
        self._load_pretrained()
        kb = self.kb_if_any if with_kb else None
        if kb is not None and self._shim.agent is not None:
            self.entity_vectors()  # Or every copy would index the KB for itself.
        return kb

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
