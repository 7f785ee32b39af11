"""The paper's equations, the replay memory and the update steps. No spaCy."""
