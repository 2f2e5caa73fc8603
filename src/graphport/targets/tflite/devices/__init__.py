"""One module for each place where a TFLite file runs."""
