"""Scoring a pipeline on labelled text, and the baselines beside it."""
