"""Search over token ids."""
