"""Text in, text out, and the saved model."""
