"""`he2eel serve`: linking, matching and reconciliation over HTTP."""
