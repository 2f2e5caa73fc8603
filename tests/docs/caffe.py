"""The files that docs/caffe.md names."""

import shutil

import numpy as np

from support.caffe_files import input_layer, text_layer, write_net

CONVOLUTION = text_layer("Convolution", "data", "conv", "convolution_param { num_output: 2 kernel_size: 1 }")
DATA = "layer { name: 'data' type: 'Data' top: 'data' top: 'label' data_param { source: 'images' batch_size: 8 } }\n"


def prepare(folder):
    weights = {"conv": [np.arange(6, dtype=np.float32).reshape(2, 3, 1, 1), np.ones(2, np.float32)]}
    write_net(folder, input_layer("data", (1, 3, 4, 4)) + CONVOLUTION, weights)
    shutil.copy(folder / "net.prototxt", folder / "deploy.prototxt")
    shutil.copy(folder / "net.caffemodel", folder / "snapshot.caffemodel")
    (folder / "train_val.prototxt").write_text(
        DATA + CONVOLUTION + text_layer("SoftmaxWithLoss", "conv label", "loss")
    )
