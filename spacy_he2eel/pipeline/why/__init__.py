"""Why words got their link, or none."""
