"""One literal reader for each format. A reader never optimizes."""
