"""The stages that every target runs, and the order of their rules."""

from graphport.passes import affine, cleanup, fusion, layout, movement, opset, recurrent, shapes
from graphport.passes.affine.centering import subtract_large_mean_first
from graphport.passes.cleanup import folding, sequences
from graphport.rewrite import Stage, steps

#: For a source whose own runtime subtracts a mean before it scales.
CENTER = Stage("center", steps(subtract_large_mean_first))
#: The general optimization, to a fixed point.
SIMPLIFY = Stage(
    "simplify",
    (
        *affine.STEPS,
        *cleanup.STEPS,
        *fusion.STEPS,
        *movement.STEPS,
        *recurrent.STEPS,
        *shapes.STEPS,
        *affine.LATE,
        *fusion.LATE,
        *layout.STEPS,
        *movement.LATE,
    ),
    takes_plugin=lambda step: True,
)
#: Removes the constant Ifs, lists and computed constants that hide shapes.
REVEAL = Stage(
    "reveal shapes",
    steps(
        folding.fold_constants,
        folding.inline_constant_if,
        sequences.take_known_item,
        sequences.concat_known_items,
    ),
)

#: The headings of `graphport rules`.
FAMILIES = {
    "affine": (*affine.STEPS, *affine.LATE, *CENTER.steps),
    "cleanup": cleanup.STEPS,
    "fusion": (*fusion.STEPS, *fusion.LATE),
    "layout": layout.STEPS,
    "movement": (*movement.STEPS, *movement.LATE),
    "opset": opset.FIT_OPSET.steps,
    "recurrent": recurrent.STEPS,
    "shapes": shapes.STEPS,
}
