"""Random TensorFlow graphs and TFLite files. `record` needs TensorFlow and not graphport; `replay` the reverse."""
