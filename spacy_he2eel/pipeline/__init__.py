"""The spaCy side: factory, component, alignment, thinc wrapper and scorer."""
