"""Moves that TensorFlow's Python API builds from many operators, and the gradients of all moves."""

import numpy as np
import tensorflow as tf

from trust.frameworks.moves import MOVES, any_axis, move, some_axes, weights


@move(10)
def gradient(r, a):
    function = r.choice([each for each in MOVES if each.__name__ not in ("control", "gradient")])(r, a)

    def differentiate(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(tf.sin(function(x)))
        return tf.convert_to_tensor(tape.gradient(loss, x))

    return differentiate


@move(4)
def index_by_sizes(r, a):
    """The bounds are computed from the shape."""
    axis, back, step = r.randrange(a.ndim), r.randint(0, 7), r.choice((1, 2, -1, -2))
    before = (slice(None),) * axis
    return r.choice(
        (
            lambda x: x[(*before, slice(tf.shape(x)[axis] - back, None, step))],
            lambda x: x[(*before, slice(None, tf.shape(x)[axis] // 2 - back, step))],
            lambda x: x[(*before, tf.shape(x)[axis] // 2)],
            lambda x: tf.slice(x, tf.shape(x) // 2, [-1] * a.ndim),
            lambda x: tf.pad(x, tf.stack([tf.shape(x) % 2, tf.shape(x) % 3], 1)),
            lambda x: tf.gather(x, tf.range(tf.shape(x)[axis] - 1, -1, -2), axis=axis),
        )
    )


@move(4)
def index_by_data(r, a):
    axis, batch = any_axis(r, a), r.randrange(a.ndim)
    ids = sorted(r.randrange(3) for _ in range(len(a)))
    counts = [r.randint(0, a.shape[-1]) for _ in range(len(a))]
    segments = r.choice((tf.math.segment_sum, tf.math.segment_mean, tf.math.segment_max))
    return r.choice(
        (
            lambda x: tf.sort(x, axis),
            lambda x: tf.gather(x, tf.argmax(x, -1), axis=a.ndim - 1, batch_dims=batch),
            lambda x: tf.gather_nd(x, [[0], [len(a) - 1]]),
            lambda x: tf.boolean_mask(x, np.arange(a.shape[batch]) % 2 == 0, axis=batch),
            lambda x: tf.tensor_scatter_nd_add(x, [[0], [0]], tf.stack([x[0], x[-1]])),
            lambda x: tf.reverse_sequence(x, counts, seq_axis=a.ndim - 1),
            lambda x: segments(x, ids),
            lambda x: tf.math.unsorted_segment_mean(x, ids[::-1], 4),
        )
    )


@move(4)
def image(r, a):
    size, window = [r.randint(1, 8) for _ in "hw"], [1, r.randint(1, 3), r.randint(1, 3), 1]
    method, padding = r.choice(("bilinear", "nearest", "area", "lanczos3")), r.choice(("SAME", "VALID"))
    kernel, rate, turns = weights(r, *window[1:3], a.shape[-1], 2), r.randint(2, 3), r.randrange(4)
    return r.choice(
        (
            lambda x: tf.image.resize(x, size, method),
            lambda x: tf.image.resize_with_crop_or_pad(x, *size),
            lambda x: tf.image.rot90(x, turns),
            lambda x: tf.image.per_image_standardization(x),
            lambda x: tf.image.extract_patches(x, window, [1, rate, 1, 1], [1, 1, rate, 1], padding),
            lambda x: tf.image.crop_and_resize(x, [[0.13, 0.21, 0.77, 1.19]], [0], size),
            lambda x: tf.nn.atrous_conv2d(x, kernel, rate, padding),
            lambda x: tf.nn.pool(x, window[1:3], "MAX", padding=padding, dilations=[rate, rate]),
            lambda x: tf.nn.dilation2d(x, kernel[..., 0], [1] * 4, padding, "NHWC", [1, rate, 1, 1]),
        )
    )


@move(3)
def matrices_and_signals(r, a):
    below, above, axis, axes = r.randint(-1, 1), r.randint(-1, 1), any_axis(r, a), some_axes(r, a)
    return r.choice(
        (
            lambda x: tf.linalg.band_part(x, below, above),
            lambda x: tf.linalg.diag(x),
            lambda x: tf.linalg.trace(x),
            lambda x: tf.norm(x, axis=axis),
            lambda x: tf.math.reduce_std(x, axes),
            lambda x: tf.math.cumprod(x, axis, exclusive=below > 0, reverse=above > 0),
            lambda x: tf.math.count_nonzero(x > 0, axes),
            lambda x: tf.clip_by_norm(x, 1.0, axes),
            lambda x: tf.signal.frame(x, 2, 2 + below, pad_end=above > 0, axis=axis),
            lambda x: tf.abs(tf.signal.stft(x, 2, 1, 4)),
        )
    )
