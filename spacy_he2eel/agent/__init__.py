"""The networks and the two inferences. No spaCy."""
