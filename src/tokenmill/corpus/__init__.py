"""Reading a corpus: its documents, selections of them, and rows."""
