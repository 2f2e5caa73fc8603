"""What the format requires: standard operators become builtins that compute the same."""
