"""Measure what float16 weights must cost, so that a result which loses far more is told from one that does not."""

from collections.abc import Mapping

from onnx import ModelProto, NodeProto, TensorProto

from graphport.runtimes.process import Session
from graphport.verify.onnx_edits import Chain, all_graphs, set_nodes
from graphport.verify.onnx_file import OnnxFile
from graphport.verify.outline import same_name, under_names, varying
from graphport.verify.reference import Reference
from graphport.verify.search import Run
from graphport.verify.subject import Tensors
from graphport.verify.tolerance import GROSS, Fault, gap

LAYERS = frozenset("Conv ConvTranspose Einsum Gather Gemm GRU LSTM MatMul RNN".split())
MOST_TIMES = 16  # the loss of the source's own weights in float16. A result has others, which round otherwise


def excess_loss(reference: Reference, answers: Mapping[Run, Tensors]) -> tuple[Run, Fault] | None:
    """The run with the largest error, if that is gross and far more than rounding the source's weights causes."""

    def error(run: Run, name: str, outputs: Tensors) -> float:
        got, expected = outputs[same_name(name, outputs) or name], run.outputs[name]
        if expected.dtype.kind != "f" or got.shape != expected.shape:
            return 0
        return gap(got, expected).largest / (reference.magnitude(run, name) or 1)

    errors = {(run, name): error(run, name, got) for run, got in answers.items() for name in run.outputs}
    (run, name), worst = max(errors.items(), key=lambda item: item[1])
    twin = reference.twin
    if worst <= GROSS or twin is None or twin.quantized or twin.codes():
        return None
    program = twin.program(range(len(twin.draws)), edits=[lambda model: _halve_weights(model, twin)])
    with Session(program, reference.patience()) as session:
        own = max(error(other, name, session.run(under_names(other.feed, twin.inputs))) for other in answers)
    if worst <= MOST_TIMES * own:
        return None
    return run, Fault(
        name, f"is off by {worst:.2g} of its range, where float16 weights explain {own:.2g}", worst
    )


def _halve_weights(model: ModelProto, file: OnnxFile) -> None:
    live = varying(file.steps(), [name for name, port in file.inputs.items() if not port.optional])
    for graph in all_graphs(model.graph):
        nodes: list[NodeProto] = []
        for node in graph.node:
            for place, name in enumerate(node.input if node.op_type in LAYERS else ()):
                if name not in live and file.types.get(name) == TensorProto.FLOAT:
                    chain = Chain(nodes, f"{node.output[0]}/half{place}")
                    half = chain.add("Cast", name, to=TensorProto.FLOAT16)
                    node.input[place] = chain.add("Cast", half, to=TensorProto.FLOAT)
            nodes.append(node)
        set_nodes(graph, nodes)
