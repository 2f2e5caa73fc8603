"""TensorFlow graphs without TensorFlow: `tf.Relu(floats(2, 3))` is a node, and `TextGraph` writes it as a .pbtxt."""

import numpy as np
import onnx

import graphport
from support.models import run

_TYPE_NAMES = {"float32": "FLOAT", "float64": "DOUBLE", "float16": "HALF", "object": "STRING"}


class Fed:
    """A Placeholder. `draw(random)` gives its contents."""

    def __init__(self, draw, name=None):
        self.draw, self.name = draw, name


class Stored(Fed):
    """A Const with drawn contents."""


class Variable(Fed):
    """A resource variable whose initializer has drawn contents."""


class Node:
    """An input is a node, a `Fed`, the contents of a Const, or a tuple of these where the operator takes a list."""

    def __init__(self, op, inputs, attributes, port=0, of=None):
        self.op, self.inputs, self.attributes = op, inputs, attributes
        self.port, self.whole = port, of or self

    def __getitem__(self, port):
        return Node(self.op, self.inputs, self.attributes, port, self.whole)

    def ports(self, count):
        return [self[port] for port in range(count)]


class _Operators:
    def __getattr__(self, op):
        return lambda *inputs, **attributes: Node(op, inputs, attributes)


tf = _Operators()


def floats(*shape, low=-2, high=2, kind=Fed, name=None):
    return kind(lambda random: np.asarray(random.uniform(low, high, shape), np.float32), name)


def weights(*shape, low=-1):
    return floats(*shape, low=low, high=1, kind=Stored)


def ints(*shape, low=-9, high=9, dtype=np.int32):
    return Fed(lambda random: np.asarray(random.randint(low, high, shape), dtype))


def bools(*shape):
    return Fed(lambda random: np.asarray(random.random_sample(shape) < 0.5))


def fed(contents, dtype=None):
    return Fed(lambda _: as_tensor(contents if dtype is None else np.array(contents, dtype)))


def as_tensor(contents):
    """Python's numbers are 32 bits wide, as in TensorFlow."""
    array = np.asarray(contents)
    if isinstance(contents, np.ndarray | np.generic):
        return array
    return array.astype({"i": np.int32, "f": np.float32, "U": object}.get(array.dtype.kind, array.dtype))


def quoted(data):
    return '"' + "".join(chr(b) if chr(b).isalnum() and b < 128 else f"\\{b:03o}" for b in data) + '"'


def _type(dtype):
    name = np.dtype(dtype).name
    return f"DT_{_TYPE_NAMES.get(name, name.upper())}"


def _dims(shape):
    return " ".join(f"dim {{ size: {-1 if size is None else size} }}" for size in shape)


def _attribute(value):
    """A tuple is a shape, and a dict names a function."""
    match value:
        case bool():
            return f"b: {str(value).lower()}"
        case int():
            return f"i: {value}"
        case float():
            return f"f: {value}"
        case str():
            return f"s: {quoted(value.encode())}"
        case list():
            return f"list {{ {' '.join(map(_attribute, value))} }}"
        case tuple():
            return f"shape {{ {_dims(value)} }}"
        case dict():
            return f'func {{ name: "{value["name"]}" }}'
        case np.ndarray():
            strings = (f"string_val: {quoted(text.encode())}" for text in value.ravel())
            data = (
                " ".join(strings) if value.dtype == object else f"tensor_content: {quoted(value.tobytes())}"
            )
            return f"tensor {{ dtype: {_type(value.dtype)} tensor_shape {{ {_dims(value.shape)} }} {data} }}"
    return f"type: {_type(value)}"


def node(name, op, /, *inputs, **attributes):
    """The text of one node."""
    fields = [f'name: "{name}" op: "{op}"', *(f'input: "{each}"' for each in inputs)]
    fields += (
        f'attr {{ key: "{key}" value {{ {_attribute(value)} }} }}' for key, value in attributes.items()
    )
    return f"node {{ {' '.join(fields)} }}\n"


def const(name, contents, *controls):
    array = as_tensor(contents)
    return node(name, "Const", *controls, dtype=array.dtype, value=array)


def placeholder(name, *shape, dtype=np.float32):
    return node(name, "Placeholder", dtype=dtype, shape=shape)


def variable(name, contents, op="VarHandleOp"):
    """A variable with its initializer."""
    array, assign = as_tensor(contents), "AssignVariableOp" if op == "VarHandleOp" else "Assign"
    made = node(name, op, dtype=array.dtype, shape=array.shape) + const(f"{name}/initial", array)
    return made + node(f"{name}/Assign", assign, name, f"{name}/initial")


def function(name, arguments, body, results):
    """The text of a library that holds one function. `body` is made of `node`s."""
    interface = [f'input_arg {{ name: "{each}" }}' for each in arguments]
    interface += [f'output_arg {{ name: "out{place}" }}' for place in range(len(results))]
    returned = " ".join(f'ret {{ key: "out{place}" value: "{text}" }}' for place, text in enumerate(results))
    nodes = body.replace("node {", "node_def {")
    return f'function {{ signature {{ name: "{name}" {" ".join(interface)} }} {nodes} {returned} }}\n'


class TextGraph:
    """The graph that computes `results`. If `symbolic`, its Placeholders know only their last size."""

    def __init__(self, results, *, symbolic=False):
        self.text, self.feeds, self.variables, self.contents = "versions { producer: 1000 }\n", {}, {}, {}
        self._symbolic, self._names = symbolic, {}
        self._random = np.random.RandomState(0)  # its stream is the same in every version of NumPy
        self.outputs = [self._add(result) for result in results]

    def _add(self, item):
        key = id(item.whole if isinstance(item, Node) else item)
        if key not in self._names:
            self._names[key] = self._write(item)
        return self._names[key] + (f":{item.port}" if isinstance(item, Node) and item.port else "")

    def _write(self, item):
        if isinstance(item, Node):
            inputs = [
                self._add(one)
                for each in item.inputs
                for one in (each if isinstance(each, tuple) else [each])
            ]
            name = f"{item.op}_{len(self._names)}"
            self.text += node(name, item.op, *inputs, **item.attributes)
            return name
        name = getattr(item, "name", None) or f"t{len(self._names)}"
        array = self.contents[id(item)] = (
            item.draw(self._random) if isinstance(item, Fed) else as_tensor(item)
        )
        if type(item) is Fed:
            shape = [None if self._symbolic else size for size in array.shape[:-1]] + list(array.shape[-1:])
            self.text += placeholder(name, *shape, dtype=array.dtype)
            self.feeds[name] = array
        elif isinstance(item, Variable):
            self.text += variable(name, array)
            self.variables[name] = array
        else:
            self.text += const(name, array)
        return name


def converted(folder, text, **keywords):
    """The checked ONNX model that a text GraphDef converts to."""
    source, result = folder / "model.pbtxt", folder / "model.onnx"
    source.write_text(text, encoding="utf-8")
    graphport.convert(source, result, verify=False, **keywords)
    onnx.checker.check_model(result)
    return onnx.load(result)


def computed(folder, text, feeds, **keywords):
    """The outputs, by name, of what a text GraphDef converts to."""
    return run(converted(folder, text, **keywords), {name: as_tensor(value) for name, value in feeds.items()})
