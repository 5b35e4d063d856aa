"""Conversations to Text, by any model's own chat template."""
