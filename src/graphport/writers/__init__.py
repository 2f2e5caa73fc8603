"""One writer for each format. A writer maps nodes one to one; what a target lacks was lowered before."""
