"""The knowledge base, its store and the search for candidates."""
