"""The he2eel command: argument parsing only, a file per command."""
