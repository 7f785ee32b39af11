"""The knowledge base, its store and the search for candidates."""

from spacy_he2eel.kb.knowledge_base import DiskKB

__all__ = ["DiskKB"]
