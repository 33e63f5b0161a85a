"""The commands: arguments in, messages out."""
