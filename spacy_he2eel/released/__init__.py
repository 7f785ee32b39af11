"""The weights that releases 0.1 and 0.1.1 saved. Only `pipeline/weights.py` imports this."""
