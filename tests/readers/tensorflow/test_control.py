"""Loops, branches and lists: graphs wired as TensorFlow wires them, against the same programs in NumPy."""

import itertools
import random

import numpy as np
import pytest

from graphport.errors import InputError
from support import op_counts, run
from support.tensorflow_graphs import computed, const, converted, function, node, placeholder, variable

VERSION = "versions { producer: 1000 }\n"  # in older files an empty shape means an unknown rank


class Program:
    """Builds a TensorFlow 1 graph. A tensor is its name; one from an outer scope enters by Enter or Switch."""

    def __init__(self):
        self.lines, self.numbers = [], itertools.count()
        self.scopes, self.depths = [], {}

    def text(self, seed=0):
        return VERSION + "".join(random.Random(seed).sample(self.lines, len(self.lines)))

    def add(self, line, name):
        self.lines.append(line)
        self.depths[name] = len(self.scopes)
        return name

    def raw(self, op, *inputs, name=None, **attributes):
        name = name or f"{op}_{next(self.numbers)}"
        return self.add(node(name, op, *inputs, **attributes), name)

    def input(self, name, *shape, dtype=np.float32):
        return self.add(placeholder(name, *shape, dtype=dtype), name)

    def op(self, op, *inputs, **attributes):
        return self.raw(op, *map(self.here, inputs), **attributes)

    def here(self, tensor):
        if not isinstance(tensor, str):
            name = f"Const_{next(self.numbers)}"
            return self.add(const(name, tensor, *(f"^{pivot}" for pivot, _ in self.scopes[-1:])), name)
        if tensor.startswith("^"):
            return tensor
        for depth in range(self.depths[tensor.split(":")[0]], len(self.scopes)):
            tensor = self.scopes[depth][1](tensor)
            self.depths[tensor.split(":")[0]] = depth + 1
        return tensor

    def cond(self, predicate, then, otherwise):
        predicate = self.op("Identity", predicate)
        pivots, sides = self.raw("Switch", predicate, predicate), []
        for port, build in ((1, then), (0, otherwise)):
            pivot = self.raw("Identity", f"{pivots}:{port}")
            self.scopes.append((pivot, lambda x, port=port: f"{self.raw('Switch', x, predicate)}:{port}"))
            self.depths[pivot] += 1
            sides.append([self.here(result) for result in build()])
            self.scopes.pop()
        return [self.raw("Merge", false, true) for true, false in zip(*sides, strict=True)]

    def loop(self, test, body, *starts):
        enters = [self.op("Enter", start, frame_name="while") for start in starts]
        nexts = [f"Next_{next(self.numbers)}" for _ in starts]

        def enter(tensor):
            return self.raw("Enter", tensor, frame_name="while", is_constant=True)

        self.scopes.append((None, enter))
        merges = [self.raw("Merge", *pair) for pair in zip(enters, nexts, strict=True)]
        self.scopes[-1] = merges[0], enter
        going = self.op("LoopCond", test(*merges))
        switches = [self.raw("Switch", merge, going) for merge in merges]
        currents = [self.raw("Identity", f"{switch}:1") for switch in switches]
        self.scopes[-1] = currents[0], enter
        for name, result in zip(nexts, body(*currents), strict=True):
            self.op("NextIteration", result, name=name)
        self.scopes.pop()
        return [self.raw("Exit", switch) for switch in switches]

    def repeat(self, count, body, *starts):
        def step(i, *states):
            return [self.op("AddV2", i, 1), *body(i, *states)]

        return self.loop(lambda i, *_: self.op("Less", i, count), step, 0, *starts)[1:]


class Eager:
    """Runs the same programs at once."""

    def op(self, op, *inputs):
        return {"AddV2": np.add, "Mul": np.multiply, "Sin": np.sin, "Less": np.less}[op](*inputs)

    def cond(self, predicate, then, otherwise):
        return then() if predicate else otherwise()

    def repeat(self, count, body, *states):
        for i in range(count):
            states = body(i, *states)
        return list(states)


def random_block(tf, seed, numbers, counts, flags, depth):
    """Two numbers, from nested loops and conds that reuse predicates and read values of any outer scope."""
    choose = random.Random(seed)
    for _ in range(2):
        a, b, count, flag = *choose.choices(numbers, k=2), choose.choice(counts), choose.choice(flags)
        kind, one, other = (
            choose.choice(["sum", "cond", "loop"][: 3 if depth else 1]),
            *choose.sample(range(999), 2),
        )

        def block(seed, more=(), steps=(), numbers=numbers):
            tests = [tf.op("Less", step, 1) for step in steps]
            return random_block(tf, seed, [*numbers, *more], [*counts, *steps], flags + tests, depth - 1)

        if kind == "sum":
            new = [tf.op("Sin", tf.op("AddV2", a, b)), choose.choice([a, np.float32(one / 999)])]
        elif kind == "cond":
            new = tf.cond(flag, lambda seed=one: block(seed), lambda seed=other: block(seed))
        else:
            new = tf.repeat(count, lambda i, *states, seed=one: block(seed, states, [i]), a, b)
        numbers = [*numbers, *new]
    return [tf.op("AddV2", numbers[-1], numbers[-4 if len(numbers) > 3 else 0]), numbers[-2]]


@pytest.mark.parametrize("seed", range(24))
def test_random_nests_of_loops_and_conds(tmp_path, seed):
    tf = Program()
    x, n, p, q = tf.input("x"), tf.input("n", dtype=np.int32), *(tf.input(name, dtype=bool) for name in "pq")
    tf.op("Mul", *random_block(tf, seed, [x], [n, 2], [p, q], 3), name="y")
    model = converted(tmp_path, tf.text(seed), outputs=["y"])
    for n, p, q in itertools.product([0, 3], [False, True], [False, True]):
        given = {
            "x": np.array(0.7, np.float32),
            "n": np.array(n, np.int32),
            "p": np.array(p),
            "q": np.array(q),
        }
        expected = np.multiply(*random_block(Eager(), seed, [given["x"]], [n, 2], [p, q], 3))
        got = run(model, {info.name: given[info.name] for info in model.graph.input})
        np.testing.assert_allclose(got["y"], expected, rtol=1e-4, atol=1e-5)


def test_a_branch_not_taken_does_not_run_and_merges_share_one_if(tmp_path):
    tf = Program()
    x, i = tf.input("x", 2), tf.input("i", dtype=np.int32)
    y, path = tf.cond(tf.op("Less", i, 2), lambda: [tf.op("GatherV2", x, i, 0), 7], lambda: [-1.0, 8])
    model = converted(tmp_path, tf.text(), outputs=[y, path, f"{y}:1"])
    assert op_counts(model)["If"] == 1
    for index, expected in ((1, [4, 7, 1]), (9, [-1, 8, 0])):
        assert (
            list(run(model, {"x": np.float32([3, 4]), "i": np.array(index, np.int32)}).values()) == expected
        )


def test_a_branch_that_a_constant_rules_out_may_hold_anything(tmp_path):
    tf = Program()
    x = tf.input("x")
    (y,) = tf.cond(tf.input("training", dtype=bool), lambda: [tf.op("Mystery", x)], lambda: [tf.op("Neg", x)])
    assert computed(tmp_path, tf.text(), {"x": 2.0}, outputs=[y], consts={"training": False})[y] == -2
    with pytest.raises(InputError, match="Mystery"):
        converted(tmp_path, tf.text(), outputs=[y])


@pytest.mark.parametrize("kind", ["VarHandleOp", "VariableV2"])
def test_a_variable_is_written_in_the_steps_and_branches_that_run(tmp_path, kind):
    tf = Program()
    tf.add("", "v")
    n = tf.input("n", dtype=np.int32)

    def bump():
        write = tf.op("AssignAddVariableOp" if kind == "VarHandleOp" else "AssignAdd", "v", 1.0)
        return [tf.op("Identity", 0, f"^{write}")]

    (y,) = tf.repeat(n, lambda i, _: tf.cond(tf.op("Less", i, 3), bump, lambda: [1]), 0)
    model = converted(tmp_path, variable("v", 10.0, kind) + tf.text(), outputs=[y])
    for count, expected in ((0, 10), (2, 12), (5, 13)):
        assert run(model, {"n": np.array(count, np.int32)})["v/next"] == expected


def filling(write, *, count=4, steps="n", **attributes):
    """A loop that writes rows of `x` to a TensorArray, as `write(tf, step, put, flow)` says."""
    tf = Program()
    x, _ = tf.input("x", None, None), tf.input("n", dtype=np.int32)
    array = tf.op("TensorArrayV3", count, dtype=np.float32, **attributes)

    def body(i, flow):
        def put(place, flow, item=None):
            return tf.op("TensorArrayWriteV3", array, place, item or tf.op("GatherV2", x, i, 0), flow)

        return [write(tf, i, put, flow)]

    (flow,) = tf.repeat(steps, body, f"{array}:1")
    places = tf.op("Range", 0, tf.op("TensorArraySizeV3", array, flow), 1)
    tf.op("TensorArrayGatherV3", array, places, flow, name="stack")
    tf.op("TensorArrayConcatV3", array, flow, name="joined")
    return tf.text()


ROWS = np.float32([[1, 2], [3, 4], [5, 6]])
NONE = [0, 0]


@pytest.mark.parametrize(
    ("write", "attributes", "expected"),
    [
        (lambda tf, i, put, flow: put(i, flow), {}, [*ROWS, NONE]),
        (lambda tf, i, put, flow: put(i, flow), {"count": 1, "dynamic_size": True}, ROWS),
        (lambda tf, i, put, flow: put(tf.op("Sub", 3, i), flow), {}, [NONE, *ROWS[::-1]]),
        (
            lambda tf, i, put, flow: put(tf.op("Mul", 2, i), flow),
            {"count": 0, "dynamic_size": True},
            [ROWS[0], NONE, ROWS[1], NONE, ROWS[2]],
        ),
        (
            lambda tf, i, put, flow: tf.cond(tf.op("Less", i, 1), lambda: [flow], lambda: [put(i, flow)])[0],
            {},
            [NONE, *ROWS[1:], NONE],
        ),
    ],
    ids=["in order", "growing", "backward", "growing with gaps", "in a branch"],
)
def test_an_array_is_filled_before_its_item_shape_is_known(tmp_path, write, attributes, expected):
    got = computed(tmp_path, filling(write, **attributes), {"x": ROWS, "n": 3}, outputs=["stack", "joined"])
    np.testing.assert_array_equal(got["stack"], expected)
    np.testing.assert_array_equal(got["joined"], np.ravel(expected))


def test_an_array_keeps_its_declared_shape_when_the_loop_takes_no_step(tmp_path):
    text = filling(lambda tf, i, put, flow: put(i, flow), element_shape=(2,))
    np.testing.assert_array_equal(
        computed(tmp_path, text, {"x": ROWS, "n": 0}, outputs=["stack"])["stack"], [NONE] * 4
    )


def test_items_of_different_lengths_are_joined(tmp_path):
    text = filling(
        lambda tf, i, put, flow: put(i, flow, tf.op("Cast", tf.op("Range", 0, i, 1), DstT=np.float32))
    )
    assert computed(tmp_path, text, {"n": 4}, outputs=["joined"])["joined"].tolist() == [0, 0, 1, 0, 1, 2]


def library(*functions):
    return VERSION + f"library {{ {''.join(functions)} }}"


def test_a_functional_while_pushes_to_a_list(tmp_path):
    test = function(
        "test", ["x", "list"], const("top", 10.0) + node("go", "Less", "x", "top:output:0"), ["go:z:0"]
    )
    steps = node("twice", "AddV2", "x", "x") + node("more", "TensorListPushBack", "list", "x")
    text = library(test, function("body", ["x", "list"], steps, ["twice:z:0", "more:output_handle:0"]))
    text += (
        placeholder("x")
        + const("any", -1)
        + node("none", "EmptyTensorList", "any", "any", element_dtype=np.float32)
    )
    text += node("w", "While", "x", "none", cond={"name": "test"}, body={"name": "body"})
    text += node("pop", "TensorListPopBack", "w:1", "any") + node("rest", "TensorListStack", "pop", "any")
    got = computed(
        tmp_path, text + node("n", "TensorListLength", "w:1"), {"x": 1.5}, outputs=["w", "rest", "pop:1", "n"]
    )
    assert [each.tolist() for each in got.values()] == [12, [1.5, 3], 6, 3]


def test_lists_are_scattered_resized_and_gathered(tmp_path):
    text = placeholder("x", None, 2) + const("any", -1) + const("places", [2, 0, 1]) + const("five", 5)
    text += node("a", "TensorListScatterV2", "x", "places", "any", "any") + node(
        "b", "TensorListResize", "a", "five"
    )
    text += const("late", [6, 5, 3]) + node("c", "TensorListScatterIntoExistingList", "b", "x", "late")
    text += node("all", "TensorListStack", "c", "any") + node(
        "some", "TensorListGather", "c", "places", "any"
    )
    got = computed(tmp_path, text, {"x": ROWS}, outputs=["all", "some"])
    np.testing.assert_array_equal(got["all"], [ROWS[1], ROWS[2], ROWS[0], ROWS[2], NONE, ROWS[1], ROWS[0]])
    np.testing.assert_array_equal(got["some"], ROWS)


def giving(number):
    return function(f"f{number}", [], const("c", number), ["c:output:0"])


def test_case_takes_its_last_branch_when_out_of_range(tmp_path):
    text = library(*map(giving, range(7))) + placeholder("i", dtype=np.int32)
    model = converted(tmp_path, text + node("y", "Case", "i", branches=[{"name": f"f{n}"} for n in range(7)]))
    assert [run(model, {"i": np.array(i, np.int32)})["y"] for i in range(-1, 9)] == [
        6,
        0,
        1,
        2,
        3,
        4,
        5,
        6,
        6,
        6,
    ]


@pytest.mark.parametrize(("predicate", "expected"), [(0.0, 0), (0.5, 1), ([0.0], 1), ([], 0)])
def test_a_number_is_true_unless_zero_and_a_vector_unless_empty(tmp_path, predicate, expected):
    text = library(giving(0), giving(1)) + placeholder("p", *[None] * np.ndim(predicate))
    text += node("y", "If", "p", then_branch={"name": "f1"}, else_branch={"name": "f0"})
    assert computed(tmp_path, text, {"p": np.array(predicate, np.float32)})["y"] == expected


def test_a_cut_inside_a_loop_is_refused(tmp_path):
    tf = Program()
    (y,) = tf.repeat(3, lambda _, x: [tf.op("Neg", tf.op("Sin", x, name="inner"))], tf.input("x"))
    with pytest.raises(InputError, match="'inner' lies inside a while loop"):
        converted(tmp_path, tf.text(), inputs={"inner": []}, outputs=[y])
    with pytest.raises(InputError, match="inside a while loop without passing the loop's Exit"):
        converted(tmp_path, tf.text(), outputs=["inner"])


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (node("y", "Merge", "x", "x"), "not the two sides of one predicate"),
        (node("y", "Exit", "x"), "does not read a Switch"),
        (node("y", "Switch", "x"), "needs a value and a predicate"),
        (node("y", "Merge", "x", "z") + node("z", "Neg", "y"), "cycle that is no while loop"),
    ],
)
def test_malformed_control_flow_is_refused(tmp_path, nodes, message):
    with pytest.raises(InputError, match=message):
        converted(tmp_path, VERSION + placeholder("x") + nodes, outputs=["y"])


def test_a_graph_with_any_one_edge_rewired_converts_or_is_refused(tmp_path):
    tf = Program()
    p = tf.input("p", dtype=bool)
    (y,) = tf.repeat(3, lambda _, x: tf.cond(p, lambda: [tf.op("Sin", x)], lambda: [1.0]), tf.input("x"))
    choose, refused = random.Random(0), 0
    for _ in range(150):
        pieces = tf.text().split('input: "')
        place = choose.randrange(1, len(pieces))
        pieces[place] = choose.choice(list(tf.depths)) + pieces[place][pieces[place].index('"') :]
        try:
            converted(tmp_path, 'input: "'.join(pieces), outputs=[y])
        except InputError:
            refused += 1
    assert 50 < refused < 150


@pytest.mark.parametrize(("kind", "limit"), [("loop", 8), ("cond", 30)])
def test_nesting_works_up_to_its_limit(tmp_path, kind, limit):
    def nest(depth):
        tf = Program()
        n = tf.input("n", dtype=np.int32)

        def level(x, left):
            if not left:
                return [tf.op("Neg", x)]
            if kind == "loop":
                return tf.repeat(n, lambda _, state: level(state, left - 1), x)
            return tf.cond(tf.op("Less", n, left + 1), lambda: level(x, left - 1), lambda: [x])

        tf.op("Identity", *level(tf.input("x"), depth), name="y")
        return tf.text()

    assert computed(tmp_path, nest(limit), {"x": 2.0, "n": 1}, outputs=["y"])["y"] == -2
    with pytest.raises(InputError, match="nests too deep"):
        converted(tmp_path, nest(limit + 1), outputs=["y"])


def dynamic_rnn(tf, x, kernel, lengths):
    """As `tf.nn.dynamic_rnn` wires a BasicRNNCell, on a time-major input."""
    steps, batch = (tf.op("GatherV2", tf.op("Shape", x), axis, 0) for axis in (0, 1))
    zeros = tf.op("Fill", tf.op("Pack", batch, kernel.shape[1]), 0.0)
    source, sink = (tf.op("TensorArrayV3", steps, dtype=np.float32) for _ in range(2))
    places = tf.op("Range", 0, steps, 1)
    rows = tf.op("TensorArrayScatterV3", source, places, x, f"{source}:1")

    def step(i, flow, h):
        joined = tf.op("ConcatV2", tf.op("TensorArrayReadV3", source, i, rows), h, 1)
        output = state = tf.op("Tanh", tf.op("MatMul", joined, kernel))
        if lengths:
            ended = tf.op("GreaterEqual", i, lengths)
            output, state = tf.op("Select", ended, zeros, state), tf.op("Select", ended, h, state)
        return [tf.op("TensorArrayWriteV3", sink, i, output, flow), state]

    bound = tf.op("Minimum", steps, tf.op("Maximum", 1, tf.op("Max", lengths, [0]) if lengths else steps))
    return tf.op("TensorArrayGatherV3", sink, places, tf.repeat(bound, step, f"{sink}:1", zeros)[0])


@pytest.mark.parametrize("lengths", [None, [3, 0, 2]])
def test_a_bidirectional_network_is_one_operator(tmp_path, lengths):
    random = np.random.default_rng(0)
    kernels, steps = (
        random.standard_normal((2, 5, 3), np.float32),
        random.standard_normal((4, 3, 2), np.float32),
    )
    tf = Program()
    x, n = tf.input("x", None, None, 2), lengths and tf.input("n", None, dtype=np.int32)

    def reverse(y):
        return tf.op("ReverseSequence", y, n, seq_dim=0, batch_dim=1) if n else tf.op("ReverseV2", y, [0])

    forward, backward = dynamic_rnn(tf, x, kernels[0], n), reverse(dynamic_rnn(tf, reverse(x), kernels[1], n))
    tf.op("ConcatV2", forward, backward, 2, name="y")
    model = converted(tmp_path, tf.text(), outputs=["y"])
    assert op_counts(model) == {"RNN": 1, "Transpose": 1, "Reshape": 1}

    expected = np.zeros((4, 3, 2, 3))
    for (row, length), direction in itertools.product(enumerate(lengths or [4] * 3), (0, 1)):
        h = np.zeros(3)
        for time in range(length)[:: -1 if direction else 1]:
            h = expected[time, row, direction] = np.tanh(np.append(steps[time, row], h) @ kernels[direction])
    got = run(model, {"x": steps} | ({"n": np.int32(lengths)} if lengths else {}))["y"]
    np.testing.assert_allclose(got, expected.reshape(4, 3, 6), atol=1e-5)
