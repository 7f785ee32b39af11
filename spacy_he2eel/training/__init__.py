"""The custom training loop: stages, checkpoints and resuming."""
