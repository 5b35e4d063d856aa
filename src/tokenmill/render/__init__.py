"""Records to Text."""
