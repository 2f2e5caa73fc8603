"""Telling a damaged model from a bug of ours.

Rules take for granted that a node can run: that its axis is within the rank, that its weights fit its
input. `refusal` turns away the models in which every run meets such a node. One that lies in a branch, or that
only a slow check shows, is looked for once something has failed.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import onnx

from graphport.errors import GraphportError, InputError
from graphport.graph import Facts, Model, Node, NotKnown, sizes
from graphport.ops.operands import CHECKS
from graphport.ops.shapes.registry import HANDLERS
from graphport.ops.shapes.standard import strict_inference
from graphport.ops.versions import obstacle
from graphport.ops.versions.changes import NotInOpset


@contextmanager
def blaming_invalid_nodes(model: Model) -> Iterator[None]:
    """If the block fails and `model` has a node that cannot run, raise `InputError` about that node."""
    try:
        yield
    except (GraphportError, OSError):
        raise
    except Exception as error:
        for node in model.nodes() if isinstance(error, NotInOpset) else ():
            if reason := obstacle(node, model.opset):
                raise InputError(
                    f"The model states opset {model.opset}, which cannot hold its {node.label}: {reason}. "
                    "Choose a newer one with --opset."
                ) from error
        for node in model.nodes():
            if reason := flaw(node):
                raise InputError(
                    f"The model is invalid: {node.label} cannot run ({reason}). Export the model again."
                ) from error
        raise


def flaw(node: Node, *, quick: bool = False) -> str | None:
    """Why no runtime can run this node, if that shows in what is known of its inputs.

    If `quick`, inference is repeated only where it found no size, as it does when it fails.
    """
    shape = node.output.facts.shape
    is_inferred = quick and shape is not None and (not shape or int in map(type, shape))
    inferences = () if is_inferred else (_check_results, strict_inference)
    for check in filter(None, (CHECKS.get(node.kind), *inferences)):
        try:
            check(node)
        except NotKnown:
            pass
        except (
            ArithmeticError,
            LookupError,
            RuntimeError,
            TypeError,
            ValueError,
            onnx.checker.ValidationError,
            onnx.shape_inference.InferenceError,
        ) as error:
            return str(error).strip() or type(error).__name__
    return None


def _check_results(node: Node) -> None:
    found = HANDLERS[node.kind](node) if node.kind in HANDLERS else []
    for facts in [found] if isinstance(found, Facts) else found:
        count = sizes.product(size for size in facts.shape or () if isinstance(size, int) and size)
        if isinstance(count, int) and not 0 <= count < 2**63:
            raise ValueError(f"its result would have the shape {list(facts.shape or ())}")
