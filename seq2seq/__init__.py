"""GRU and LSTM translators and language models."""
