"""From a model as it was read to one that a writer can map one to one."""

from collections import Counter
from typing import Any, Literal

from graphport.errors import InputError, suggest
from graphport.graph import Model, schemas
from graphport.graph.model import DEFAULT_OPSET
from graphport.graph.names import name_nodes
from graphport.ops.control import copied, is_settled, retraced
from graphport.ops.spelling import OLDEST_OPSET
from graphport.ops.validity import blaming_invalid_nodes
from graphport.options import Options
from graphport.passes import layout, onnx, tails  # noqa: F401
from graphport.passes.affine.centering import CENTERING
from graphport.passes.affine.runs import FINISH
from graphport.passes.last import run_last_passes
from graphport.passes.opset import fit_opset
from graphport.passes.opset.builtins import BUILTINS_AS_ONNX
from graphport.passes.simplify import simplify
from graphport.rewrite import Editor, Journal, Step, run, steps_of
from graphport.rewrite.steps import STEPS

Target = Literal["onnx", "tflite"]

#: The flags that only one target has a use for.
TARGET_FLAGS: dict[Target, tuple[str, ...]] = {
    "onnx": ("opset", "qonnx_channels_last"),
    "tflite": ("allow_narrowing", "float16_weights", "split_transposes", "io_type"),
}
_REVEALING = ("concat_known_items", "fold_constants", "inline_constant_if", "take_known_item")


def transform(
    source: Model, options: Options, target: Target = "onnx", journal: Journal | None = None
) -> Model:
    """The optimized model. `source` is left as it is."""
    editor = Editor(copied(source), options, journal or Journal())
    if options.io_layout != "keep":
        editor.open(layout.change_io_layout(editor.model, options.io_layout))
    is_qonnx = any(node.domain.startswith("qonnx.") for node in editor.nodes())
    editor.target = "qonnx" if is_qonnx and target == "onnx" else target
    stated = source.opsets.get("")
    wanted = schemas.NEWEST_OPSET if target == "tflite" else options.opset or stated or DEFAULT_OPSET
    # Going down, the graph is first simplified where it stands: older opsets need more to be constant.
    editor.model.opsets[""] = max(wanted, stated or DEFAULT_OPSET)

    onnx.before_rewriting(editor, source)
    if stated is None:
        run(editor, steps_of(CENTERING))
    if target == "onnx" and stated is None:
        run(editor, steps_of(BUILTINS_AS_ONNX))
    if is_qonnx or options.streamline or options.qonnx_channels_last:
        from graphport.passes import qonnx

        qonnx.convert_qonnx(editor)
        if options.expand_qonnx or target == "tflite":
            qonnx.expand_qonnx(editor)
    else:
        simplify(editor)
    if editor.target == "onnx" and onnx.fit_types(editor, source):  # it can spare the model a later opset
        simplify(editor)
    if wanted != stated or source.samples:  # a new batch size comes with new nodes
        _change_opset(editor, wanted, may_raise=stated is None and options.opset is None)

    if target == "tflite":
        from graphport.passes import tflite

        tflite.convert_for_tflite(editor)
    elif editor.target == "onnx":
        if options.state_layout == "native":
            layout.change_state_layout(editor)
            simplify(editor)
        run(editor, steps_of(FINISH))
        if run_last_passes(editor) | onnx.avoid_false_fusions(editor) | onnx.fit_types(editor, source):
            fit_opset(editor)
        onnx.avoid_saturation(editor, source)
        onnx.avoid_faulty_fusions(editor)
    if target == "onnx":
        _name_blocked_folds(editor)
        layout.note_reasons(editor)  # it also names the nodes
    else:
        name_nodes(editor.nodes())
    return editor.model


def _change_opset(editor: Editor, opset: int, *, may_raise: bool) -> None:
    lowered = opset < editor.model.opset
    editor.model.opsets[""] = opset
    if (header := editor.model.header) is not None:  # the writer then takes the lowest IR version that fits
        editor.model.header = type(header)()
        editor.model.header.CopyFrom(header)
        editor.model.header.ClearField("ir_version")
    if (fit_opset(editor, may_raise=may_raise) or lowered) and editor.target != "qonnx":
        simplify(editor)


def _name_blocked_folds(editor: Editor) -> None:
    model = editor.model
    names = [
        v.name
        for v in model.graph.inputs
        if v.name in model.defaults and v.name not in model.state and editor.readers(v)
    ]
    if names and model.header is not None:
        editor.journal.warnings.append(
            f"{len(names)} stored tensor(s), such as {names[0]!r}, are also inputs that a caller may override, so "
            "nothing was folded into them. --freeze-initializers makes them constants."
        )


def literal(source: Model) -> Model:
    """The model with no rewrite but those without which it cannot be written as ONNX."""
    with blaming_invalid_nodes(source):
        return transform(source, Options(), "onnx", Journal(limit=0))


def with_known_shapes(source: Model) -> Model:
    """The model without the constant Ifs, lists and computed constants that hide some of its shapes."""
    if is_settled(source.nodes()):
        return source
    editor = Editor(copied(source), Options(only=_REVEALING), Journal())
    simplify(editor)
    return retraced(editor.model)


def all_steps() -> list[Step]:
    """Every rule and pass, of the packages that a conversion loads only when it needs them too."""
    from graphport.passes import qonnx, tflite  # noqa: F401

    return list(STEPS.values())


def check_options(options: Options, target: Target) -> None:
    """Refuse flags that cannot be meant, before any work is done."""
    for flag, names in (("--skip", options.skip), ("--only", options.only)):
        known = [step.name for step in all_steps()] if set(names) - STEPS.keys() else list(STEPS)
        for name in names:
            if name not in known:
                raise InputError(
                    f"{flag} {name}: there is no such rule.{suggest(name, known)} See `graphport rules`."
                )
    if options.opset is not None and not OLDEST_OPSET <= options.opset <= schemas.NEWEST_OPSET:
        raise InputError(
            f"--opset {options.opset}: choose one from {OLDEST_OPSET} to {schemas.NEWEST_OPSET}."
        )
    for other, names in TARGET_FLAGS.items():
        for name in names if other != target else ():
            if getattr(options, name) != getattr(Options, name):
                raise InputError(
                    f"--{name.replace('_', '-')} applies only to an output that ends in .{other}."
                )


def account(result: Model, journal: Journal) -> dict[str, Any]:
    """The fields of a report that tell what the pipeline did."""
    nodes = result.nodes()
    live = set(nodes)
    return {
        "rewrites": dict(
            (Counter(rewrite.rule for rewrite in journal.rewrites) + journal.lowerings).most_common()
        ),
        "declined": [
            r._replace(node=n.label)
            for n, found in journal.refusals.items()
            if n in live
            for r in found.values()
        ],
        "transposes": layout.explain_transposes(nodes, journal),
        "remarks": journal.remarks,
        "warnings": [*result.warnings, *journal.warnings],
    }
