"""The file that docs/tflite-reading.md names."""

import numpy as np

from support.tflite_files import File


def prepare(folder):
    file = File()
    graph = file.main
    graph.output(graph.add("TANH", [graph.input(np.zeros((1, 4), np.float32))], [graph.tensor(shape=(1, 4))]))
    file.save(folder)
