"""Reads a `.tflite` file literally: each builtin becomes the ONNX operators that mean the same."""

from pathlib import Path

from graphport.errors import InputError
from graphport.graph import Graph, Model, Value
from graphport.options import ReadOptions
from graphport.readers.interface import next_name, state_warning
from graphport.readers.tflite.file import unpack
from graphport.readers.tflite.importer import Importer, Scope, needed
from graphport.readers.tflite.interface import choose_interface


def read(path: Path, options: ReadOptions) -> Model:
    file = unpack(path)
    importer = Importer(file, options)
    try:
        interface = choose_interface(file, options)
        operators = needed(interface.graph, interface.outputs.values(), interface.given)
        importer.check(interface.graph, operators)
        importer.variables.find_state(operators)
        scope = Scope(importer, interface.graph, interface.given)
        scope.run(operators)
        outputs = {name: scope.value(index) for name, index in interface.outputs.items()}
    except ValueError as error:  # from an input or output; an operator reports its own
        raise InputError(f"{path} is damaged: {error}. Copy or export the model again.") from error
    for name, item in outputs.items():
        if not isinstance(item, Value):
            raise InputError(
                f"The output {name!r} is not a tensor of real numbers. Choose others with --output."
            )

    used = {*interface.outputs.values(), *(index for operator in operators for index in operator.inputs)}
    inputs = [value for index, value in interface.given.items() if index in used or index in interface.kept]
    model = Model(Graph([], []), (), warnings=[*interface.warnings, *importer.warnings])
    for variable in importer.variables.state:
        model.state[variable.name] = next_name(variable.name)
        model.defaults[variable.name] = variable.initial
        inputs.append(variable.input)
        outputs[next_name(variable.name)] = variable.value
    if model.state:
        model.warnings.append(state_warning(model.state))
    model.graph = Graph([value for value in inputs if not value.is_stored], list(outputs.values()))
    model.output_names = tuple(outputs)
    return model
