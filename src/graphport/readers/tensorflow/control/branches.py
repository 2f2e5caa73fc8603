"""If and Case. A branch that a constant rules out is never read, so it may hold any operator."""

from collections.abc import Callable, Sequence
from functools import partial

from graphport.formats.tensorflow.graph import FunctionDef
from graphport.graph import Value
from graphport.ops import branch, cast, op
from graphport.ops.lengths import scalar
from graphport.readers.tensorflow.call import Call, Item
from graphport.readers.tensorflow.control.carrying import as_tensor, assign, fitted, holding, like, nested
from graphport.readers.tensorflow.control.lists import TensorList
from graphport.readers.tensorflow.registry import operator

_Branch = Callable[[], Sequence[Value]]


def truth(x: Value) -> Value:
    """As TensorFlow reads a predicate: a scalar is true unless zero, and any other tensor unless empty."""
    if x.facts.shape is None:
        return scalar(cast(x, bool))
    return op("Greater", op("Size", x), 0) if x.rank else cast(x, bool)


@operator("If", "StatelessIf")
def if_(call: Call) -> list[Item]:
    then, otherwise = (call.function(call.attribute(name)) for name in ("then_branch", "else_branch"))
    # A Switch has checked that its predicate has one element, whatever its rank.
    predicate = scalar(call.input(0)) if call.attribute("from_switch", False) else truth(call.input(0))
    if predicate.constant is not None:
        return call.invoke(then if predicate.constant else otherwise, call.items[1:], call.wanted)
    return _choose(call, [then, otherwise], lambda branches: branch(predicate, *branches))


@operator("Case", "StatelessCase")
def case(call: Call) -> list[Item]:
    index, functions = scalar(call.input(0)), [call.function(each) for each in call.attribute("branches")]
    if index.constant is not None or len(functions) == 1:
        taken = index.ints[0] if index.constant is not None else -1
        function = functions[taken if 0 <= taken < len(functions) else -1]
        return call.invoke(function, call.items[1:], call.wanted)
    return _choose(call, functions, partial(_search, index, 0))


def _search(index: Value, first: int, branches: Sequence[_Branch]) -> Sequence[Value]:
    """A binary search, which keeps the nesting shallow. An index that is out of range ends in the last branch."""
    if len(branches) == 1:
        return branches[0]()
    half = len(branches) // 2
    if half == 1:
        is_low = op("Equal", index, first)
    else:
        is_low = op("And", op("Greater", index, first - 1), op("Less", index, first + half))
    low = partial(_search, index, first, branches[:half])
    high = partial(_search, index, first + half, branches[half:])
    return branch(is_low, low, high)


def _choose(
    call: Call, functions: Sequence[FunctionDef], select: Callable[[Sequence[_Branch]], Sequence[Value]]
) -> list[Item]:
    """The results of the one function that `select` picks at run time."""
    variables = list(dict.fromkeys(variable for function in functions for variable in call.state(function)))
    ports, arguments = sorted(call.wanted), call.items[1:]
    results: list[Item] = [None] * len(functions[0].results)

    def run(function: FunctionDef) -> list[Value]:
        with holding(variables):
            items = call.invoke(function, arguments, ports)
            for port in ports:
                results[port] = fitted(items[port], results[port])
            return [as_tensor(results[port]) for port in ports] + [variable.value for variable in variables]

    has_blanks = any(isinstance(item, TensorList) and item.is_blank for item in arguments)
    with nested(call, (len(functions) - 1).bit_length(), is_reread=has_blanks):
        # A first reading shows how a branch fills a list that another leaves blank, and what it writes.
        for function in functions if has_blanks or not (ports or variables) else ():
            with holding(variables):
                items = call.invoke(function, arguments, ports)
            for port in ports:
                if isinstance(items[port], TensorList) and not items[port].is_blank:
                    results[port] = items[port]
        outputs = select([partial(run, function) for function in functions]) if ports or variables else ()
    for port, output in zip(ports, outputs, strict=False):
        results[port] = like(results[port], output)
    assign(variables, outputs[len(ports) :])
    return results
