"""The corpus on disk: shards, and the manifest that lists them."""
