"""What Gemm can take in: a bias, and the Transposes of its operands."""

from graphport.graph import Node, Value
from graphport.ops import op, rebuild
from graphport.ops.matching import both_orders, fits_within
from graphport.ops.parameters import permutation
from graphport.rewrite import NO_MATCH, Outcome, rule


def _is_matrix_product(node: Node) -> bool:
    return node.output.dtype.kind == "f" and node.input(0).rank == node.input(1).rank == 2


@rule("Add", exact=False)
def fuse_gemm(node: Node) -> Outcome:
    """MatMul(a, b) + c = Gemm(a, b, c), for matrices"""
    for result, bias in both_orders(node):
        product = result.made_by("MatMul", "Gemm")
        if product and not product.optional(2) and _is_matrix_product(product) and fits_within(bias, result):
            return op("Gemm", *product.inputs, bias, **{**product.attributes, "beta": None})
    return NO_MATCH


def _transpose_source(value: Value) -> Value | None:
    transpose = value.made_by("Transpose")
    return transpose.input(0) if transpose and permutation(transpose) == (1, 0) else None


@rule("Gemm", "MatMul", exact=False, ties=True)
def transpose_inside_gemm(node: Node) -> Outcome:
    """MatMul(Transpose(a), b) = Gemm(a, b, transA=1), and likewise for b"""
    a, b = (_transpose_source(value) for value in node.given[:2])
    if not (a or b) or not _is_matrix_product(node):
        return NO_MATCH
    flags = {name: bool(node.attr(name)) != bool(x) for name, x in (("transA", a), ("transB", b))}
    operands = (a or node.input(0), b or node.input(1), node.optional(2))
    return rebuild(node, *operands, **flags) if node.kind == "Gemm" else op("Gemm", *operands, **flags)
