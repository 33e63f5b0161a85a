"""Reading, normalising, tokenising and batching text."""
