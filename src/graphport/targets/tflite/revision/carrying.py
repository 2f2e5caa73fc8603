"""Give a file that was built anew from a TFLite source what still holds of the source's interface and extras."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from graphport.options import ReadOptions
from graphport.readers.tflite.file import unpack
from graphport.readers.tflite.interface import choose_interface
from graphport.readers.tflite.tensors import numbers
from graphport.targets.tflite.revision import extras
from graphport.targets.tflite.revision.linked import File, Subgraph, Tensor, link, scales_of
from graphport.targets.tflite.revision.parts import always_stays
from graphport.targets.tflite.revision.splicing import give_scale


def carry_over(source: Path, options: ReadOptions, written: Path, result: Path) -> list[str]:
    """Write `result` from `written`, and give the warnings."""
    model = unpack(source)
    chosen = choose_interface(model, options)
    old, new = link(model), link(unpack(written))
    known = {tensor.name: tensor for tensor in chosen.graph.tensors}
    known |= {name: chosen.graph.tensors[index] for name, index in chosen.outputs.items()}
    known |= {value.name: chosen.graph.tensors[index] for index, value in chosen.given.items()}
    graph, warnings = new.subgraphs[0], []
    old_names = {new: old for old, new in getattr(options, "rename", {}).items()}
    for tensor in dict.fromkeys([*graph.inputs, *graph.outputs]):
        if (like := known.get(old_names.get(tensor.name, tensor.name))) is None:
            continue
        if old.signatures and tensor.name not in old_names:  # without one, the tensor has this name already
            tensor.stored_name = like.stored_name
        if like.type == tensor.type and not give_scale(graph, tensor, like) and scales_of(like):
            warnings.append(
                f"{tensor.name!r} holds the same integers as in the source, but states another scale."
            )
    if chosen.key is not None:
        new.signatures = [replace(new.signatures[0], key=chosen.key)]
    new.metadata, new.unnamed = extras.true_metadata(old, new, warnings), old.unnamed
    warnings += misfits(old, graph)
    if fused := sorted(
        {each.kind for each in old.operators if always_stays(each)} - {e.kind for e in new.operators}
    ):
        warnings.append(f"These flags need the graph built anew, so it no longer has {', '.join(fused)}.")
    extras.save_with_packed_files(new, source, result)
    return warnings


def misfits(source: File, new: Subgraph) -> Iterator[str]:
    """A warning, if the source describes its inputs and outputs, and these have changed."""

    def form(tensor: Tensor) -> object:
        return (
            tensor.stored_name or tensor.name.encode(),
            tensor.type,
            numbers(tensor.shape),
            scales_of(tensor),
        )

    if all(name != extras.DESCRIPTION for name, _ in source.metadata):
        return
    sides = {
        "inputs": (source.subgraphs[0].inputs, new.inputs),
        "outputs": (source.subgraphs[0].outputs, new.outputs),
    }
    if changed := [
        side for side, pair in sides.items() if list(map(form, pair[0])) != list(map(form, pair[1]))
    ]:
        yield (
            f"{extras.DESCRIPTION.decode()} is copied as it was, but the {' and '.join(changed)} that it describes "
            "have changed. Write it again before an app relies on it."
        )
