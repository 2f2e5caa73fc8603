"""The best layouts by integer programming, for small graphs that it makes itself. It shares no code with the solver.

A graph is a list of tensors. Each is made by a pinned or a free operator from transposed views of earlier ones.
Every free operator may take any of the permutations of its axes.
"""

import itertools
import math
import random
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_matrix

#: Einsum is not registered with the solver, so it stands for any pinned operator.
PINNED = ("Input", "Einsum", "Output")


class Operator(NamedTuple):
    kind: str
    #: Each operand as an earlier operator's index and the `perm` of the Transpose on it.
    views: list
    shape: tuple
    axis: int = 0


def random_graph(seed):
    rng = random.Random(seed)
    rank = rng.choice([2, 3, 3, 3, 4])
    orders = list(itertools.permutations(range(rank)))
    usual = [orders[0]] * 2 + rng.choices(orders, k=2 if rank == 4 else 4)
    graph = [Operator("Input", [], tuple(rng.choice([2, 2, 3]) for _ in range(rank)))]

    def seen(index, order):
        return tuple(graph[index].shape[axis] for axis in order)

    for _ in range(rng.randint(3, 7 if rank == 4 else 12)):
        kind = rng.choice(["Einsum", "Einsum", "Tanh", "Add", "Add", "Concat", "Softmax"])
        views = [(rng.randrange(max(0, len(graph) - 3), len(graph)), rng.choice(usual))]
        shape, axis = list(seen(*views[0])), rng.randrange(rank)
        if kind in ("Add", "Concat"):
            fitting = [(i, p) for i in range(len(graph)) for p in usual if seen(i, p) == tuple(shape)]
            views.append(rng.choice(fitting))
        shape[axis] *= 1 + (kind == "Concat")
        graph.append(Operator(kind, views, tuple(shape), axis))
    read = {index for operator in graph for index, _ in operator.views}
    for index in [index for index in range(1, len(graph)) if index not in read or rng.random() < 0.2]:
        order = rng.choice(usual)
        graph.append(Operator("Output", [(index, order)], seen(index, order)))
    return graph


def to_model(graph):
    nodes, interface = [], defaultdict(list)
    for index, (kind, views, shape, axis) in enumerate(graph):
        operands = []
        for place, (source, order) in enumerate(views):
            operands.append(f"t{source}")
            if order != tuple(sorted(order)):
                nodes.append(helper.make_node("Transpose", operands[-1:], [f"v{index}_{place}"], perm=order))
                operands[-1] = f"v{index}_{place}"
        letters = "abcd"[: len(shape)]
        attributes = {"axis": axis} if kind in ("Concat", "Softmax") else {}
        if kind in ("Einsum", "Output"):
            operands.append("half")
            attributes = {"equation": f"{letters},->{letters}"}
        if kind != "Input":
            nodes.append(
                helper.make_node(kind.replace("Output", "Einsum"), operands, [f"t{index}"], **attributes)
            )
        interface[kind].append(helper.make_tensor_value_info(f"t{index}", TensorProto.FLOAT, shape))
    half = numpy_helper.from_array(np.array(0.5, np.float32), "half")
    body = helper.make_graph(nodes, "g", interface["Input"], interface["Output"], [half])
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def measured(model):
    """How many Transposes a model has, and how many elements they move."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    shapes = {info.name: info.type.tensor_type.shape.dim for info in [*graph.value_info, *graph.output]}
    moved = [shapes[node.output[0]] for node in graph.node if node.op_type == "Transpose"]
    return len(moved), sum(math.prod(dim.dim_value for dim in shape) for shape in moved)


def best(graph):
    """What `measured` must give. Per part: the fewest Transposes, or the fewest bytes if that would move more."""
    total = np.zeros(2, int)
    for part in _parts(graph):
        views = [
            (i, p) for operator in graph for i, p in operator.views if i in part and p != tuple(sorted(p))
        ]
        written = len(views), sum(math.prod(graph[index].shape) for index, _ in views)
        found = _optimum(graph, part, per_transpose=10**5, per_element=1)
        if found[1] > written[1]:
            found = _optimum(graph, part, per_transpose=1, per_element=100)
        total += found if found[0] <= written[0] else written
    return tuple(total.tolist())


def _parts(graph):
    """Sets of tensors that free operators join."""
    parts = []
    for index, operator in enumerate(graph):
        joined = {index} | (set() if operator.kind in PINNED else {source for source, _ in operator.views})
        parts = [part for part in parts if not part & joined] + [
            joined.union(*(p for p in parts if p & joined))
        ]
    return parts


def _optimum(graph, part, per_transpose, per_element):
    """Variables: ("runs", operator, order), and ("copy", tensor, order) where the giver does not run in it."""
    orders = list(itertools.permutations(range(len(graph[0].shape))))
    columns = defaultdict(itertools.count().__next__)
    rows = []
    for index, operator in enumerate(graph):
        allowed = orders[:1] if operator.kind in PINNED else orders
        rows.append(({columns["runs", index, order]: 1 for order in allowed}, 1, 1))
        for (source, view), order in itertools.product(operator.views, allowed):
            if source in part:
                wanted = tuple(view[axis] for axis in order)
                row = {columns["copy", source, wanted]: 1, columns["runs", index, order]: -1}
                if graph[source].kind not in PINNED or wanted == orders[0]:
                    row[columns["runs", source, wanted]] = 1
                rows.append((row, 0, np.inf))
    copies = np.array([key[0] == "copy" for key in columns])
    elements = copies * np.array([math.prod(graph[key[1]].shape) for key in columns])
    entries = [
        (number, column, factor) for number, row in enumerate(rows) for column, factor in row[0].items()
    ]
    at_row, at_column, factors = zip(*entries, strict=True)
    matrix = coo_matrix((factors, (at_row, at_column)), (len(rows), len(columns)))
    for whole in (False, True):  # the relaxation is far quicker, and mostly comes out in whole numbers
        solution = milp(
            per_transpose * copies + per_element * elements,
            constraints=LinearConstraint(matrix, [row[1] for row in rows], [row[2] for row in rows]),
            integrality=whole,
            bounds=Bounds(0, 1),
            options={"mip_rel_gap": 0},
        ).x
        taken = solution.round().astype(int)
        if np.allclose(solution, taken):
            break
    return int(copies @ taken), int(elements @ taken)
