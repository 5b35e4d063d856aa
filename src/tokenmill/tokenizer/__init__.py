"""Loading tokenizers, and encoding with them exactly."""
