"""Columns that need no code: from a fastText model, a transformers classifier or a file."""
