"""End-to-end entity linking for spaCy, trained by hierarchical reinforcement learning."""
