"""A record's text or conversation: fields and dialects. It needs no tokenizer."""
