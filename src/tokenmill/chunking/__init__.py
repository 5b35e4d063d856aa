"""Cutting text at sentence ends, under a budget of tokens."""
