"""Scores, comparisons of decoding methods and of models, and a report of what goes wrong."""
