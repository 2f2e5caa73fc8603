"""Loops: tidying them, and finding the recurrent operators that they spell out."""

from graphport.passes.recurrent import cleanup, counting, filling, fusion, pairing, results
from graphport.rewrite import steps

#: Each prepares the next: a loop is made lean, counted and given scan outputs before it is tried as a network,
#: whose directions may then be joined, and whose results may be read more directly.
STEPS = steps(
    cleanup.drop_idle_loop_state,
    cleanup.merge_equal_loop_state,
    cleanup.hoist_loop_invariants,
    cleanup.drop_idle_branch_outputs,
    counting.count_loop_steps,
    counting.index_by_loop_step,
    filling.collect_scan_outputs,
    fusion.fuse_recurrent_loop,
    pairing.run_recurrence_backward,
    pairing.pair_directions,
    results.take_final_state,
    results.take_only_step,
    results.join_directions,
)
