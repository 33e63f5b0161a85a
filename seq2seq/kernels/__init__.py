"""What makes the equations fast."""
