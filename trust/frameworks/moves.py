"""Uses of TensorFlow's Python API. A move looks at an array and gives a function that should accept it.

It need not be right: a move that raises, as it is chosen or as it is run, is passed over.
"""

import math

import numpy as np
import tensorflow as tf

MOVES = []
UNARY = [
    *(
        getattr(tf.nn, name)
        for name in "relu relu6 elu selu gelu silu softplus softsign softmax log_softmax".split()
    ),
    *(
        getattr(tf.math, name)
        for name in "abs negative sigmoid tanh exp square sin erf rsqrt sign floor round".split()
    ),
]
BINARY = (
    "add add subtract multiply multiply divide maximum minimum squared_difference floormod floordiv".split()
)


def move(weight):
    def register(function):
        MOVES.extend([function] * weight)
        return function

    return register


def weights(r, *shape):
    return np.random.default_rng(r.getrandbits(32)).standard_normal(shape).astype(np.float32)


def any_axis(r, a):
    return r.randrange(-a.ndim, a.ndim)


def some_axes(r, a):
    return [axis - r.choice((0, a.ndim)) for axis in r.sample(range(a.ndim), r.randint(1, min(3, a.ndim)))]


@move(4)
def unary(r, a):
    return r.choice(UNARY)


@move(5)
def with_constant(r, a):
    function, flips = getattr(tf.math, r.choice(BINARY)), r.random() < 0.3
    shape = r.choice(((), a.shape[-1:], a.shape[-1:], [r.choice((1, n)) for n in a.shape]))
    operand = (weights(r, *shape) * 3).astype(a.dtype)
    if not operand.all():
        return tf.identity
    return lambda x: function(tf.constant(operand), x) if flips else function(x, operand)


@move(1)
def choose(r, a):
    test, bound = r.choice((tf.less, tf.greater_equal, tf.not_equal)), np.asarray(0, a.dtype)
    return lambda x: tf.where(test(x, bound), x, tf.ones_like(x))


@move(2)
def cast(r, a):
    dtype = r.choice(("float32", "float32", "int32", "int64"))
    return lambda x: tf.cast(x, dtype)


@move(6)
def convolve(r, a):
    space, channels = a.ndim - 2, a.shape[-1]
    kernel, steps = ([r.choice((1, 2, 3)) for _ in range(space)] for _ in "ks")
    padding, style = r.choice(("SAME", "VALID")), r.random()
    if style < 0.25:
        w, rate = weights(r, *kernel, channels, r.choice((1, 2))), r.choice((None, steps))
        strides = [1, 1, 1, 1] if rate else [1, steps[0], steps[0], 1]
        return lambda x: tf.nn.depthwise_conv2d(x, w, strides, padding, dilations=rate)
    if style < 0.45:
        w = weights(r, *kernel, 2, channels)
        full = zip(a.shape[1:-1], kernel, steps, strict=True)
        sizes = [(n - 1) * s + (k if padding == "VALID" else 1) + r.randrange(s) for n, k, s in full]
        return lambda x: tf.nn.conv_transpose(x, w, tf.stack([tf.shape(x)[0], *sizes, 2]), steps, padding)
    w, how = weights(r, *kernel, channels, r.choice((1, 2, 4))), {r.choice(("strides", "dilations")): steps}
    bias = weights(r, w.shape[-1])
    return lambda x: tf.nn.bias_add(tf.nn.convolution(x, w, padding=padding, **how), bias)


@move(3)
def pool(r, a):
    kernel, steps = ([r.choice((1, 2, 3)) for _ in range(a.ndim - 2)] for _ in "ks")
    function, padding = r.choice((tf.nn.max_pool, tf.nn.avg_pool)), r.choice(("SAME", "VALID"))
    return lambda x: function(x, kernel, steps, padding)


@move(2)
def normalize(r, a):
    scale, offset, mean, variance = weights(r, 4, a.shape[-1])
    axes = some_axes(r, a)
    return r.choice(
        (
            lambda x: tf.compat.v1.nn.fused_batch_norm(
                x, scale, offset, mean, abs(variance), is_training=False
            )[0],
            lambda x: tf.nn.batch_normalization(
                x, *tf.nn.moments(x, axes, keepdims=True), offset, scale, 0.01
            ),
            lambda x: tf.nn.l2_normalize(x, axes),
            lambda x: tf.nn.local_response_normalization(x, 1, 2.0, 0.3),
        )
    )


@move(3)
def product(r, a):
    w, flips = weights(r, a.shape[-1], r.choice((1, 3))), r.random() < 0.5
    return r.choice(
        (
            lambda x: tf.matmul(x, w.T if flips else w, transpose_b=flips),
            lambda x: tf.tensordot(x, w, 1),
            lambda x: tf.einsum("...a,ab->b...", x, w),
            lambda x: tf.matmul(x, x, adjoint_a=flips, adjoint_b=not flips),
        )
    )


@move(2)
def resize(r, a):
    size = [r.choice((n, 2 * n, r.randint(1, 9))) for n in a.shape[1:3]]
    function = getattr(tf.raw_ops, r.choice(("ResizeBilinear", "ResizeNearestNeighbor")))
    how = r.choice(({}, {"align_corners": True}, {"half_pixel_centers": True}))
    return lambda x: function(images=x, size=size, **how)


@move(3)
def reduce(r, a):
    function = getattr(tf, "reduce_" + r.choice("sum mean mean max min prod logsumexp".split()))
    axes, keeps = some_axes(r, a), r.random() < 0.5
    return lambda x: function(x, axes, keepdims=keeps)


@move(3)
def along_an_axis(r, a):
    axis, first, second = any_axis(r, a), r.random() < 0.5, r.random() < 0.5
    picks = np.array([r.randrange(a.shape[axis]) for _ in range(2)]).reshape(r.choice(((2,), (1, 2))))
    return r.choice(
        (
            lambda x: tf.cumsum(x, axis, exclusive=first, reverse=second),
            lambda x: tf.argmax(x, axis),
            lambda x: tf.nn.softmax(x, axis),
            lambda x: tf.math.top_k(x, 2)[0],
            lambda x: tf.gather(x, picks if first else picks.flat[0], axis=axis),
            lambda x: tf.reverse(x, [axis]),
            lambda x: tf.roll(x, 1 - 3 * first, axis),
            lambda x: tf.one_hot(tf.argmin(x, -1), 3, axis=axis % a.ndim),
            lambda x: tf.repeat(x, 2, axis),
        )
    )


@move(4)
def transpose(r, a):
    order = r.sample(range(a.ndim), a.ndim)
    return lambda x: tf.transpose(x, order)


@move(4)
def reshape(r, a):
    at, axis = r.randint(0, a.ndim), r.randint(-a.ndim - 1, a.ndim)
    return r.choice(
        (
            lambda x: tf.reshape(x, [*a.shape[:at], -1]),
            lambda x: tf.reshape(x, [-1, 2, math.prod(a.shape[at:]) // 2]),
            lambda x: tf.reshape(x, tf.concat([tf.shape(x)[:at], [-1]], 0)),
            lambda x: tf.reshape(x, [*(tf.shape(x)[n] for n in range(at)), -1, 1]),
            lambda x: tf.expand_dims(x, axis),
            lambda x: tf.squeeze(x, [a.shape.index(1)]),
            lambda x: tf.nn.space_to_depth(x, 2),
            lambda x: tf.nn.depth_to_space(x, 2),
            lambda x: tf.space_to_batch(x, [2], [[at, (a.shape[1] + at) % 2]]),
            lambda x: tf.batch_to_space(x, [2], [[0, at % 2]]),
        )
    )


@move(5)
def index(r, a):
    def bound(size):
        return r.choice((None, None, r.randint(-size - 2, size + 2)))

    items = [
        r.randrange(-n, n) if r.random() < 0.2 else slice(bound(n), bound(n), r.choice((None, 1, 2, -1, -2)))
        for n in a.shape
    ]
    if r.random() < 0.4:
        at = r.randint(0, len(items))
        items[at : at + r.randint(0, 2)] = [Ellipsis]
    if r.random() < 0.3:
        items.insert(r.randint(0, len(items)), None)
    return lambda x: x[tuple(items)]


@move(3)
def grow(r, a):
    amounts = [[r.choice((0, 0, 1, 2)) for _ in "ab"] for _ in a.shape]
    mode = r.choice(("REFLECT", "SYMMETRIC"))
    repeats, value = [r.choice((1, 1, 2)) for _ in a.shape], r.choice((0, 0, 2))
    return r.choice(
        (
            lambda x: tf.pad(x, amounts, constant_values=value),
            lambda x: tf.pad(x, amounts, mode),
            lambda x: tf.tile(x, repeats),
            lambda x: tf.broadcast_to(x, tf.concat([[2], tf.shape(x)], 0)),
        )
    )


@move(3)
def split_and_join(r, a):
    axis, other = any_axis(r, a), any_axis(r, a)
    return r.choice(
        (
            lambda x: tf.concat(tf.split(x, 2, axis)[::-1], other),
            lambda x: tf.concat(tf.split(x, [1, -1], axis)[::-1], axis),
            lambda x: tf.stack(tf.unstack(x, a.shape[axis], axis), other),
            lambda x: tf.stack([x, -x], axis),
        )
    )


@move(3)
def control(r, a):
    f, g, trips, backward = r.choice(UNARY[:8]), with_constant(r, a), r.randint(0, 3), r.random() < 0.5
    return r.choice(
        (
            lambda x: tf.cond(tf.reduce_max(x) > 1, lambda: f(x), lambda: g(x)),
            lambda x: tf.while_loop(lambda i, _: i < trips, lambda i, s: (i + 1, f(s) + x), (0, x))[1],
            lambda x: tf.scan(lambda s, item: f(s) + item, x, reverse=backward),
            lambda x: tf.map_fn(f, x),
        )
    )
