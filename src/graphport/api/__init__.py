"""What the command does, as functions."""
