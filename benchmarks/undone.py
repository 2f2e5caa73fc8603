"""Undo each safeguard of the converter in turn, and count the faults that the verifier then catches on its own.

    python benchmarks/undone.py [WORD...]

A safeguard is undone by patching it out. Where it is a whole lowering, a faulty form of the model is converted in its
place. Each model is also converted as it is, which must be verified or refused. The verifier gets no --data.
"""

import contextlib
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import numpy as np
import onnx

import graphport
from graphport import targets
from graphport.api.pipeline import all_steps
from graphport.rewrite.registry import STEPS
from graphport.verify import Subject, verify

RANDOM = np.random.default_rng(0)


def patched(name, value):
    return lambda: mock.patch(f"graphport.{name}", lambda *_, **__: value)


def without(step):
    def patch():
        all_steps()
        return mock.patch.dict(vars(STEPS[step]), function=lambda _: None)

    return patch


REGROUPING = patched("ops.ranges.regrouping.objection", None)
NARROWING = patched("targets.tflite.lowering.narrowing._may_narrow", True)


@dataclass(frozen=True)
class Undone:
    name: str
    signature: str
    body: str
    constants: dict = field(default_factory=dict)  # floats are float32
    target: str = "tflite"
    undo: Callable = contextlib.nullcontext
    faulty: str = ""  # the body that is converted in place of the right one
    keywords: dict = field(default_factory=dict)
    skip: list = field(default_factory=list)  # the optional steps that are the safeguard
    from_tflite: bool = False  # the source is the model as TFLite
    #: Whether the fault shows on this processor.
    shows: Callable[[], bool] = lambda: True

    def saved(self, body, path):
        header = '<ir_version: 8, opset_import: ["": 17]>'
        model = onnx.parser.parse_model(f"{header} g {self.signature} {{ {body} }}")
        for name, value in self.constants.items():
            array = np.asarray(value)
            array = array.astype(np.float32) if array.dtype == float and not name.endswith("64") else array
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        onnx.save(model, path)
        return path

    def outcomes(self, folder):
        """The status of the sound conversion, and the verification of the faulty one."""
        source, out = self.saved(self.body, folder / "source.onnx"), folder / f"result.{self.target}"
        if self.from_tflite:
            source = graphport.convert(source, folder / "source.tflite", verify=False).path
        try:
            sound = graphport.convert(source, out, **self.keywords).report.verification.status
        except graphport.InputError:
            sound = "refused"
        except graphport.VerificationError:
            sound = "mismatch"
        spoiled = self.saved(self.faulty, folder / "faulty.onnx") if self.faulty else source
        with self.undo():
            try:
                if not self.faulty:
                    result = graphport.convert(source, out, skip=self.skip, **self.keywords)
                    return sound, result.report.verification
            except graphport.VerificationError as error:
                return sound, error.report.verification
            graphport.convert(spoiled, out, verify=False)
        return sound, verify(Subject(source, "onnx"), Subject(out, self.target, "the result"))


def normal(*shape):
    return RANDOM.standard_normal(shape)


def quantized(name, real, scale, zero="z"):
    return f"{name}_q = QuantizeLinear({real}, {scale}, {zero}) {name} = DequantizeLinear({name}_q, {scale}, {zero}) "


def saturates():
    """Whether ONNX Runtime's int8 products saturate here, as on x86 without VNNI."""
    import onnxruntime

    text = "g (uint8[2,64] x, int8[64,8] w) => (int32[2,8] y) { y = MatMulInteger(x, w) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    feed = {"x": np.full((2, 64), 255, np.uint8), "w": np.full((64, 8), 127, np.int8)}
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0][0, 0] != 255 * 127 * 64


VECTOR = "(float[12] x) => (float[12] y)"
SCORES = "(float[3,6] x, float[3,6] keep) => (float[3,6] y)"
SCALER = "t = Sub(x, mean) u = Div(t, spread) y = Gemm(u, w, b)"
LAYER = {"w": normal(3, 5), "b": normal(5)}
ONE = {"one": 1.0, "half": 0.5}
CELL = """s, y = Scan<num_scan_inputs=1, body = b (float[2] c, float[2] v) => (float[2] n, float[2] h) {{
    g = Tanh(v) t = Add(c, g) n = {} h = Tanh(n) }}>(start, x)"""
ZERO = {"z": np.int8(0)}

UNDONE = [
    Undone("a bias beside a mask", SCORES,
           "t = Sub(one, keep) u = Mul(t, shut) v = Add(u, bias) s = Add(x, v) y = Softmax(s)",
           ONE | {"shut": -1e8, "bias": normal(3, 6)}, "onnx", REGROUPING),
    Undone("logits beside an offset that cancels", SCORES,
           "g = Add(x, bias) t = Mul(keep, big) u = Sub(t, big) s = Add(g, u) y = Softmax(s)",
           {"big": 3e7, "bias": normal(6)}, "onnx", REGROUPING),
    Undone("an epsilon behind an offset", VECTOR, "t = Div(x, span) u = Add(t, one) v = Add(u, tiny) y = Log(v)",
           ONE | {"span": 64.0, "tiny": 1e-10}, "onnx", REGROUPING),
    Undone("scales ahead of a truncation", "(uint8[300] x) => (uint8[300] y)",
           "f = Cast<to=1>(x) t = Div(f, top) u = Sub(t, mid) v = Add(u, mid) w = Mul(v, top) y = Cast<to=2>(w)",
           {"top": 255.0, "mid": 0.45}, "onnx", REGROUPING),
    Undone("a scaler with a large mean", "(float[n,3] x) => (float[n,5] y)", SCALER,
           LAYER | {"mean": [9e8, 52.52, 3.0], "spread": [900.0, 0.001, 1.0]}, undo=REGROUPING),
    Undone("float16 weights behind a scaler", "(float[n,3] x) => (float[n,400] y)", SCALER,
           {"w": normal(3, 400), "b": normal(400), "mean": [9e4, 52.52, 3.0], "spread": [200.0, 0.1, 1.0]},
           undo=REGROUPING, keywords={"float16_weights": True}),
    Undone("a sum of squares in 32 bits", "(uint8[1,h,w] x) => (int64 y)",
           "t = Cast<to=7>(x) s = Mul(t, t) y = ReduceSum<keepdims=0>(s)", undo=NARROWING),
    Undone("a sum of positions in 32 bits", "(bool[n] x) => (int64 y)",
           "t = Cast<to=7>(x) n = Size(x) r = Range(zero, n, step) p = Mul(t, r) y = ReduceSum<keepdims=0>(p)",
           {"zero": 0, "step": 1}, undo=NARROWING),
    Undone("a length at another rate in 32 bits", "(int32[4] x) => (int64[4] y)",
           "t = Cast<to=7>(x) u = Mul(t, new) y = Div(u, old)", {"new": 8000, "old": 22050}, undo=NARROWING),
    Undone("a division of wide integers", "(int64[4] x) => (int64[4] y)", "y = Div(x, day)",
           {"day": 86400000, "narrow": np.int32(86400000)},
           faulty="t = Cast<to=6>(x) u = Div(t, narrow) y = Cast<to=7>(u)"),
    Undone("float64 that cancels", "(double[4] x) => (float[4] y)", "t = Sub(x, start64) y = Cast<to=1>(t)",
           {"start64": 2459000.5}, undo=without("refuse_needed_float64")),
    Undone("the guard of a wholly masked row", "(float[3,6] x, bool[3,6] keep) => (float[3,6] y)",
           "b = Where(keep, zero, shut) s = Add(x, b) p = Softmax(s) n = IsNaN(p) y = Where(n, zero, p)",
           {"zero": 0.0, "shut": -np.inf}, undo=without("keep_infinities")),
    Undone("a quotient that is tested for infinity", "(float[5] a, float[5] b) => (float[5] y)",
           "d = Div(a, b) i = IsInf(d) y = Where(i, one, d)", ONE, undo=without("keep_infinities")),
    Undone("the tail of Softplus", VECTOR, "y = Softplus(x)", ONE,
           faulty="a = Abs(x) n = Neg(a) e = Exp(n) s = Add(e, one) l = Log(s) r = Relu(x) y = Add(l, r)"),
    Undone("Asinh near zero", VECTOR, "y = Asinh(x)", ONE,
           faulty="""q = Mul(x, x) s = Add(q, one) r = Sqrt(s) a = Abs(x) t = Add(a, r) l = Log(t) g = Sign(x)
               y = Mul(g, l)"""),
    Undone("Sinh near zero", VECTOR, "y = Sinh(x)", ONE,
           faulty="n = Neg(x) a = Exp(x) b = Exp(n) d = Sub(a, b) y = Mul(d, half)"),
    Undone("Atanh near zero", VECTOR, "y = Atanh(x)", ONE,
           faulty="a = Add(one, x) b = Sub(one, x) q = Div(a, b) l = Log(q) y = Mul(l, half)"),
    Undone("an index that repeats in a scatter", "(int64[1,5] x) => (float[1,90] y)",
           "y = ScatterElements<axis=1>(blank, x, ones)", {"blank": np.zeros((1, 90)), "ones": np.ones((1, 5))},
           undo=patched("targets.tflite.lowering.scatters._are_distinct", True)),
    Undone("the clip of a recurrent cell", "(float[t,2] x) => (float[t,2] y)", CELL.format("Clip(t, low, high)"),
           {"start": [0.0, 0.0], "low": -10.0, "high": 10.0}, "onnx", faulty=CELL.format("Identity(t)")),
    Undone("a fused loop without steps", "(float[t,2,3] x, float[2,5] h) => (float[2,5] y)",
           """s = Shape<end=1>(x) n = Squeeze(s)
           y = Loop(n, , h) <body = b (int64 i, bool go, float[2,5] old) => (bool on, float[2,5] new) {
               on = Identity(go) v = Gather(x, i) p = MatMul(v, w) q = MatMul(old, r) u = Add(p, q)
               new = Tanh(u) }>""",
           {"w": normal(3, 5), "r": normal(5, 5) / 4}, "onnx", without("keep_state_without_steps")),
    Undone("the rows of a nearest resize", "(float[1,1,h] x) => (float[1,1,224] y)",
           """n = Size(x) c = Cast<to=1>(n) r = Div(c, rows) p = Mul(places, r) i = Cast<to=7>(p)
           y = Gather<axis=2>(x, i)""", {"rows": 224.0, "places": np.arange(224.0)}, "onnx",
           faulty="""n = Size(x) c = Cast<to=1>(n) r = Div(rows, c) p = Div(places, r) i = Cast<to=7>(p)
           y = Gather<axis=2>(x, i)"""),
    Undone("a tie in Hardmax", "(float[4,9] x) => (float[4,9] y)", "y = Hardmax(x)",
           faulty="m = ReduceMax<axes=[1]>(x) e = Equal(x, m) y = Cast<to=1>(e)"),
    Undone("an int8 sum beyond its kernel", "(float[8,32] a, float[8,32] b) => (float[8,32] y)",
           quantized("p", "a", "coarse") + quantized("q", "b", "coarse") + "s = Add(p, q) "
           + quantized("y", "s", "fine"),
           ZERO | {"coarse": 0.04, "fine": 1e-4}, undo=patched("targets.tflite.lowering.int8.fits_kernel", True)),
    Undone("int8 products that saturate", "(float[4,64] x) => (float[4,8] y)",
           quantized("p", "x", "s") + "v = DequantizeLinear(w, s, z) m = MatMul(p, v) " + quantized("y", "m", "out"),
           ZERO | {"w": RANDOM.integers(90, 127, (64, 8), np.int8), "s": 0.02, "out": 1.0}, "onnx",
           skip=["prefer_unsigned_integers"], from_tflite=True, shows=saturates),
    Undone("a batch that a Reshape mixes", "(float[n,4] x) => (float[n,4] y)", "y = Softmax(x)", {"row": [1, -1]},
           "onnx", faulty="r = Reshape(x, row) p = Softmax(r) s = Shape(x) y = Reshape(p, s)"),
]  # fmt: skip


def main(words):
    caught = total = alarms = 0
    # The report's line on delegation takes a process for each file, and has no part in the verdict.
    no_delegation = mock.patch.dict(vars(targets.named("tflite")), delegation=lambda _: "")
    with tempfile.TemporaryDirectory() as scratch, no_delegation:
        for undone in UNDONE:
            if all(word in undone.name for word in words) and undone.shows():
                sound, outcome = undone.outcomes(Path(scratch))
                total, caught = total + 1, caught + (outcome.status == "mismatch")
                alarms += sound not in ("verified", "refused")
                print(
                    f"{undone.name:40} sound: {sound:9} undone: {outcome.status:11}{outcome.reason[:90]}",
                    flush=True,
                )
    print(f"{caught} of {total} faults caught; {alarms} false alarms")
    return caught == total and not alarms


if __name__ == "__main__":
    raise SystemExit(not main(sys.argv[1:]))
