"""The stages of `--streamline`.

Each stage runs its rules to a fixed point, and every rule brings a scale or an offset nearer to the outputs, or
removes an operator. Any order would give a correct graph. This one takes the bit-exact steps first, so that
thresholds see the source's own arithmetic, and takes signs into weights before they travel out of reach.
"""

from collections.abc import Iterable, Iterator, Sequence

from graphport.ops.qonnx.ranges import reconsider
from graphport.passes.cleanup import duplicates, folding
from graphport.rewrite import Editor, Stage, Step, steps
from graphport.targets.qonnx import (
    absorbing,
    dips,
    joins,
    layers,
    linear,
    moves,
    pools,
    quantizers,
    reweighting,
)
from graphport.targets.qonnx.forks import ForkCheck

UPKEEP = steps(folding.fold_constants, duplicates.share_common_subexpressions)
CONVERT = steps(
    layers.split_gemm,
    layers.extract_bias,
    linear.spell_batch_norm_as_linear,
    linear.spell_as_mul_and_add,
    linear.drop_neutral_linear,
    quantizers.rearrange_quantized_constant,
    quantizers.convert_weights_to_integers,
    quantizers.convert_quantizer_to_thresholds,
    quantizers.convert_sign_to_thresholds,
    quantizers.fold_quantized_constants,
    absorbing.normalize_thresholds,
)
ABSORB = steps(
    absorbing.absorb_linear_into_thresholds,
    absorbing.absorb_activation_into_thresholds,
    absorbing.absorb_smooth_activation_into_thresholds,
    dips.absorb_gated_activation_into_thresholds,
    dips.split_thresholds_at_dip,
    absorbing.absorb_offset_into_levels,
    absorbing.move_thresholds_up,
    pools.sum_integer_windows,
    pools.absorb_thresholds_into_pool,
    joins.move_relu_past_concat,
)
COLLAPSE = steps(linear.collapse_linear, linear.move_offset_past_factor, reweighting.absorb_sign_into_weights)
MOVE = steps(
    moves.move_linear_past_rearrangement,
    moves.move_linear_past_padding,
    moves.move_linear_past_maximum,
    moves.move_linear_past_ranking,
    moves.move_linear_past_average,
    moves.move_factor_past_rectifier,
    layers.move_factor_past_layer,
    layers.move_offset_past_matmul,
    layers.move_offset_past_conv,
    joins.move_offsets_past_sum,
    joins.move_factors_past_sum,
    joins.move_factors_past_product,
    joins.move_linear_past_concat,
    linear.extract_norm_scale_and_bias,
)
#: For what is stuck once nothing else moves.
LAST_RESORTS = steps(
    layers.move_offset_past_padded_conv,
    joins.move_common_factor_past_sum,
    joins.move_one_factor_past_sum,
    absorbing.absorb_factor_behind_offset,
)
FINISH = steps(
    reweighting.absorb_factor_into_float_weights,
    linear.spell_as_mul_and_add,
    linear.spell_division_as_mul,
    absorbing.round_thresholds,
    layers.spell_out_window,
)
#: What they gain, a threshold or a layer on integers, is worth a copy that stays.
ALWAYS_WORTH_A_COPY = steps(
    absorbing.absorb_linear_into_thresholds,
    layers.move_factor_past_layer,
    layers.move_offset_past_matmul,
    layers.move_offset_past_conv,
    layers.move_offset_past_padded_conv,
)

#: It adds a MultiThreshold and a Sub by design, and copies nothing.
ADDS_NODES = steps(dips.split_thresholds_at_dip)

MOVING = [*ABSORB, *COLLAPSE, *MOVE]
GROUPS = (CONVERT, ABSORB, [*ABSORB, *COLLAPSE], MOVING, [*MOVING, *LAST_RESORTS])
#: The earlier rules only run again so that their refusals are on record for the final nodes.
LAST_GROUP = [*CONVERT, *GROUPS[-1], *FINISH]


def stages(editor: Editor, groups: Iterable[Sequence[Step]]) -> Iterator[Stage]:
    ahead = [step for step in MOVING if step.is_enabled(editor.options, editor.device)]
    check = ForkCheck(editor, ahead, [*CONVERT, *UPKEEP, *ADDS_NODES], ALWAYS_WORTH_A_COPY)
    for group in groups:
        reconsider()
        yield Stage("streamline", [*UPKEEP, *group], accept=check)
