"""ONNX messages as expressions: a model's graph, its local functions, and the standard's function bodies."""

from graphport.ops.importing.definitions import function_body
from graphport.ops.importing.importer import FunctionKey, Importer, Scope, domain_of, opsets_of
from graphport.ops.importing.ordering import subgraphs_of

__all__ = ["FunctionKey", "Importer", "Scope", "domain_of", "function_body", "opsets_of", "subgraphs_of"]
