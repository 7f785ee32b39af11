"""The decision process: state, markup, legal actions and reward. No torch, no spaCy."""
