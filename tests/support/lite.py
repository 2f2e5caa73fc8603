"""Converting a model to TFLite, and LiteRT as the judge of what the file computes."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from graphport.formats import tflite
from graphport.options import Options
from graphport.passes.pipeline import transform
from graphport.readers.onnx import from_proto
from graphport.rewrite import Journal
from graphport.writers.tflite import write
from support.models import feeds_for, parse, run


class Lite:
    """The file for a model or its text. Keywords are those of `Options`."""

    def __init__(self, model, opset=17, **options):
        self.source = parse(model, opset) if isinstance(model, str) else model
        chosen, journal = Options(**options), Journal()
        lowered = transform(from_proto(self.source, chosen), chosen, "tflite", journal)
        with tempfile.TemporaryDirectory() as folder:
            write(lowered, Path(folder, "model.tflite"))
            self.content = Path(folder, "model.tflite").read_bytes()
        self.warnings = journal.warnings
        self.root = tflite.schema().ModelT.InitFromPackedBuf(self.content, 0)
        self.main = self.root.subgraphs[0]

    def name_of(self, operator):
        return tflite.enum_names("BuiltinOperator")[self.root.operatorCodes[operator.opcodeIndex].builtinCode]

    @property
    def counts(self):
        return Counter(self.name_of(op) for graph in self.root.subgraphs for op in graph.operators or [])

    @property
    def types(self):
        """The element types of what the operators write."""
        graphs = self.root.subgraphs
        codes = {g.tensors[index].type for g in graphs for op in g.operators or [] for index in op.outputs}
        return {tflite.enum_names("TensorType")[code] for code in codes}

    def run(self, feeds, *, xnnpack=False):
        resolver = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(model_content=self.content, experimental_op_resolver_type=resolver)
        return interpreter.get_signature_runner()(**feeds)

    def checked(self, *feeds, tolerance=2e-5):
        """Itself, once LiteRT gave ONNX Runtime's answers with XNNPACK and without."""
        for feed in feeds or [feeds_for(self.source, seed) for seed in (0, 1)]:
            expected = run(self.source, feed)
            for got in (self.run(feed), self.run(feed, xnnpack=True)):
                assert got.keys() == expected.keys()
                for name, array in expected.items():
                    assert (got[name].dtype, got[name].shape) == (array.dtype, array.shape), name
                    if array.dtype.kind == "f":
                        allowed = tolerance * float(np.abs(array[np.isfinite(array)]).max(initial=0))
                        np.testing.assert_allclose(got[name], array, rtol=0, atol=allowed, err_msg=name)
                    else:
                        np.testing.assert_array_equal(got[name], array, err_msg=name)
        return self
