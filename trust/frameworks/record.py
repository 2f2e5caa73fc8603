"""`python -m trust.frameworks.record FOLDER COUNT [FIRST_SEED]`: random graphs with TensorFlow's own answers.

One in `TFLITE_EVERY` is also given to TensorFlow's converter, which takes far longer.
"""

import random
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import tensorflow as tf

from trust.frameworks import rarer_moves  # noqa: F401 (adds to MOVES)
from trust.frameworks.moves import BINARY, MOVES, weights

TFLITE_EVERY = 2
#: The inputs are shaken by this much, which tells how far rounding can move each output.
SHAKE = 1e-6


def random_program(r, x):
    """Steps, each a function and the places of its operands, that give tame results for `x`."""
    steps, values, length = [], [tf.constant(x)], r.randint(2, 7)
    while len(steps) < length:
        places = [r.randrange(len(values)) if r.random() < 0.2 else len(values) - 1]
        with suppress(Exception):  # a move that does not fit may raise anything
            if r.random() < 0.12:
                function = getattr(tf.math, r.choice(BINARY[:-2]))
                places.append(r.randrange(len(values)))
            else:
                function = r.choice(MOVES)(r, values[places[0]].numpy())
            result = function(*(values[place] for place in places))
            array = result.numpy()
            if 0 < array.size < 2000 and array.ndim < 6 and np.abs(array).max() < 1e4:
                steps.append((function, places))
                values.append(result)
    return steps


def computed(steps, x):
    values = [x]
    for function, places in steps:
        values.append(function(*(values[place] for place in places)))
    read = {place for _, places in steps for place in places}
    leaves = [value for place, value in enumerate(values) if place not in read]
    return {f"y{index}": tf.identity(value, name=f"y{index}") for index, value in enumerate(leaves)}


def record(seed, stem):
    r = random.Random(seed)
    x = weights(r, *(r.choice((1, 2, 2, 3, 4, 5, 6)) for _ in range(r.choice((2, 3, 3, 4, 4, 4, 5)))))
    steps, unknown = random_program(r, x), r.choice((0, 0, 1, x.ndim - 1))
    signature = [tf.TensorSpec([None] * unknown + list(x.shape[unknown:]), name="x")]
    tf.compat.v1.experimental.output_all_intermediates(False)
    (tf.compat.v1.enable_control_flow_v2 if seed % 3 else tf.compat.v1.disable_control_flow_v2)()
    with tf.Graph().as_default() as graph:
        computed(steps, tf.compat.v1.placeholder(tf.float32, signature[0].shape, "x"))
    tf.compat.v1.enable_control_flow_v2()
    answers = {name: value.numpy() for name, value in computed(steps, tf.constant(x)).items()}
    shaken = [computed(steps, tf.constant(x + SHAKE * weights(r, *x.shape))) for _ in range(4)]
    spreads = {
        f"spread_{y}": max(np.abs(run[y].numpy() - answers[y]).max() for run in shaken) for y in answers
    }
    np.savez(stem.with_suffix(".npz"), x=x, **answers, **spreads)
    stem.with_suffix(".pb").write_bytes(graph.as_graph_def().SerializeToString())
    if seed % TFLITE_EVERY == 0:
        module = tf.Module()
        module.run = tf.function(lambda x: computed(steps, x), input_signature=signature, autograph=False)
        converter = tf.lite.TFLiteConverter.from_concrete_functions(
            [module.run.get_concrete_function()], module
        )
        stem.with_suffix(".tflite").write_bytes(converter.convert())


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    first = int(sys.argv[3]) if len(sys.argv) > 3 else 0
    for seed in range(first, first + int(sys.argv[2])):
        if not (stem := folder / f"{seed:05}").with_suffix(".npz").exists():
            try:
                record(seed, stem)
            except Exception as error:  # TensorFlow runs some steps that it cannot trace or convert
                print(f"{seed}: {type(error).__name__}: {str(error).strip()[:100]!r}")
