"""One training loop for translators and language models."""
