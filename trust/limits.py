"""Small files that ask for far too much. Each must be dealt with in seconds, and in little memory."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import graphport
from graphport.formats import wire
from support import parse
from support.caffe_files import input_layer, text_layer
from support.tensorflow_graphs import const, function, node, placeholder
from trust.trials import Finding

MAX_SECONDS, MAX_KILOBYTES = 5, 1 << 20
HUGE = 2**40
#: By name: the file's suffix, a function that gives its contents, and what the refusal says, if there is one.
EXCESSES = {}


def excess(suffix, refusal=None):
    def register(contents):
        EXCESSES[contents.__name__] = suffix, contents, refusal
        return contents

    return register


def _adding(**weights):
    model = parse("g (float[1] x) => (float[n] y) { y = Add(x, w) }")
    model.graph.MergeFrom(onnx.GraphProto(**weights))
    return model


def _with_functions(bodies):
    head = '<ir_version: 10, opset_import: ["": 17, "f": 1]> g (float[1] x, bool c) => (float[1] y) { y = f.F0(x, c) }'
    each = '<domain: "f", opset_import: ["": 17, "f": 1]> F{} (x, c) => (y) {{ {} }}'
    return parse(head + "".join(each.format(*pair) for pair in enumerate(bodies)))


@excess(".onnx", "does not fit")
def onnx_tensor_larger_than_its_bytes():
    return _adding(initializer=[onnx.TensorProto(name="w", dims=[HUGE], data_type=1, raw_data=bytes(4096))])


@excess(".onnx", "does not fit")
def onnx_packed_tensor_larger_than_its_bytes():
    return _adding(initializer=[onnx.TensorProto(name="w", dims=[HUGE], data_type=22, raw_data=bytes(8))])


@excess(".onnx", "sparse tensor 'w' would fill")
def onnx_sparse_tensor():
    values, indices = numpy_helper.from_array(np.float32([1]), "w"), numpy_helper.from_array(np.int64([0]))
    return _adding(sparse_initializer=[helper.make_sparse_tensor(values, indices, [HUGE])])


@excess(".onnx")
def onnx_folding_a_fill():
    return parse(f"""g (float x) => (float y) <int64[1] s = {{{HUGE}}}> {{
        a = ConstantOfShape(s)  b = Exp(a)  c = ReduceSum<keepdims = 0>(b)  y = Add(x, c) }}""")


@excess(".onnx")
def onnx_folding_to_a_size_that_inference_cannot_tell():
    return parse("""g (float x) => (float[a,b,c,d] y)
        <float[1,1,1,1] w = {1}, float[8] box = {0, 0, 0, 0, 1, 1, 1, 1}, float[4] s = {1, 1, 20000, 20000}> {
        a = Resize<coordinate_transformation_mode = "tf_crop_and_resize">(w, box, s)  y = Add(x, a) }""")


@excess(".onnx")
def onnx_folding_that_doubles():
    steps = "".join(f"t{n + 1} = Concat<axis = 0>(t{n}, t{n}) " for n in range(50))
    return parse(f"g (float x) => (float[n] y) <float[1] t0 = {{1}}> {{ {steps} y = Add(x, t50) }}")


@excess(".onnx")
def onnx_sizes_that_square():
    steps = "".join(f"u{n} = Add(t{n}, t0) t{n + 1} = Mul(u{n}, t{n}) " for n in range(60))
    return parse(f"g (float[n] x) => (int64[1] t60) {{ t0 = Shape(x) {steps} }}")


@excess(".onnx")
def onnx_loop_of_endless_trips():
    return parse(f"""g (float[1] x) => (float[1] y) <int64 n = {{{HUGE}}}, float[1] w = {{1}}> {{
        a = Loop(n, , w) <body = b (int64 i, bool c, float[1] s) => (bool c, float[1] t) {{ t = Sin(s) }}>
        y = Add(x, a) }}""")


@excess(".onnx")
def onnx_loops_nested_as_deep_as_allowed():
    body = "t30 = Concat<axis = 0>(s30, s30)"
    for n in reversed(range(30)):
        ends = f"(int64 i{n}, bool c{n}, float[?] s{n + 1}) => (bool c{n}, float[?] t{n + 1})"
        body = f"t{n} = Loop(n, , s{n}) <body = b{n} {ends} {{ {body} }}>"
    return parse(f"g (float[1] s0, int64 n) => (float[?] t0) {{ {body} }}")


@excess(".onnx", "nest deeper than 32")
def onnx_subgraphs_nested():
    graph = b""
    for _ in range(3000):
        for field in (6, 5, 1):  # the graph of an attribute of a node
            graph = wire.header(field, len(graph)) + graph
    return wire.header(7, len(graph)) + graph


@excess(".onnx", "calls itself")
def onnx_function_that_calls_itself():
    return _with_functions(["y = f.F0(x, c)"])


@excess(".onnx", "more than 2,000,000 nodes")
def onnx_functions_that_double():
    return _with_functions([*(f"t = f.F{n + 1}(x, c) y = f.F{n + 1}(t, c)" for n in range(30)), "y = Sin(x)"])


@excess(".onnx", "nest deeper than 32")
def onnx_subgraphs_nested_through_functions():
    def body(call):
        for n in range(20):
            otherwise = f"else_branch = b () => (z{n}) {{ z{n} = Sin(x) }}"
            call = f"y = If(c) <then_branch = a () => (y) {{ {call} }}, {otherwise}>"
        return call

    return _with_functions([*(body(f"y = f.F{n + 1}(x, c)") for n in range(30)), "y = Sin(x)"])


@excess(".prototxt", "nest")
def caffe_text_nested():
    return "layer { " * 100_000


@excess(".prototxt", "values")
def caffe_prior_boxes():
    return input_layer("x", (1, 1, 40_000, 40_000)) + text_layer(
        "PriorBox", "x x", "y", "prior_box_param { min_size: 1 }"
    )


@excess(".prototxt")
def caffe_tiles():
    return input_layer("x", (1, 1, 2, 2)) + text_layer("Tile", "x", "y", "tile_param { tiles: 100000000 }")


@excess(".pbtxt", "nested too deep")
def tensorflow_text_nested():
    return "node { " + 'attr { key: "a" value { func { ' * 30_000


@excess(".pbtxt", "'w'")
def tensorflow_one_value_for_a_huge_tensor():
    tensor = (
        f"tensor {{ dtype: DT_FLOAT tensor_shape {{ dim {{ size: {HUGE} }} }} float_val: 1 float_val: 2 }}"
    )
    weight = f'node {{ name: "w" op: "Const" attr {{ key: "value" value {{ {tensor} }} }} }}'
    return placeholder("x", 1) + weight + node("y", "Add", "x", "w")


@excess(".pbtxt")
def tensorflow_fill():
    fill = const("s", [2**20, 2**20]) + const("v", 1.0) + node("w", "Fill", "s", "v") + node("e", "Exp", "w")
    return placeholder("x", 1) + fill + node("y", "Add", "x", "e")


@excess(".pbtxt", "'y'")
def tensorflow_unpacking():
    return placeholder("x", None) + node("y", "Unpack", "x", num=2**31 - 1)


def _calls(bodies):
    library = "".join(function(f"f{n}", ["x"], body, ["y:output:0"]) for n, body in enumerate(bodies))
    return placeholder("x", 1) + _call("y", "x", 0) + f"library {{ {library} }}"


def _call(name, argument, callee):
    return node(name, "PartitionedCall", argument, f={"name": f"f{callee}"})


@excess(".pbtxt", "itself")
def tensorflow_function_that_calls_itself():
    return _calls([_call("y", "x", 0)])


@excess(".pbtxt", "nodes")
def tensorflow_functions_that_double():
    doubling = (_call("t", "x", n + 1) + _call("y", "t:output:0", n + 1) for n in range(25))
    return _calls([*doubling, node("y", "Sin", "x")])


@excess(".pbtxt", "deep")
def tensorflow_functions_nested():
    return _calls([*(_call("y", "x", n + 1) for n in range(2000)), node("y", "Sin", "x")])


def trial(case):
    name, target = case
    suffix, contents, refusal = EXCESSES[name]
    data = contents()
    data = data.SerializeToString() if isinstance(data, onnx.ModelProto) else data
    with tempfile.TemporaryDirectory() as folder:
        source, said = Path(folder, f"model{suffix}"), None
        source.write_bytes(data.encode() if isinstance(data, str) else data)
        start, before = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        try:
            graphport.convert(source, Path(folder, f"out.{target}"), verify=False)
        except graphport.InputError as error:
            said = str(error).replace(folder, "")
    seconds, grown = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    cause = f"{name} to {target}: {seconds:.1f} s, {grown >> 10} MB: {said or 'converted'}"[:240]
    if seconds > MAX_SECONDS or grown > MAX_KILOBYTES:
        return Finding("blow-up", cause)
    if refusal and refusal not in (said or ""):
        return Finding("wrong", cause)
    return Finding("refused" if said else "converted", cause)
