"""Named features of spans and of candidates. No torch, no spaCy.

Features come in groups: a NamedTuple, whose fields name them, and a function that computes each as
one array for a whole batch. Saved weights list the names that they read, so a name keeps its
meaning for good.
"""
