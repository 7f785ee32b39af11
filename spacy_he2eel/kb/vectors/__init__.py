"""Entity vectors (Tabasi), their index, and the search in it."""
