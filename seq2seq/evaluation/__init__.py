"""Perplexity, BLEU, chrF, repetition and diversity."""
