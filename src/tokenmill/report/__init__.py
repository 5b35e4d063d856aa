"""What a corpus holds, for people and for scripts."""
