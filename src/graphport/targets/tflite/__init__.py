"""TFLite: `lowering` does what the format requires, `tuning` what only XNNPACK likes, and `stages` has the order."""
