"""Outside files to documents and KB rows, a file per format."""
