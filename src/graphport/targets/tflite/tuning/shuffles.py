"""With the channels last, a channel shuffle moves one number at a time, so it pays to remove it."""

from graphport.passes.layout.shuffles import remove_channel_shuffles
from graphport.rewrite import Editor, graph_pass

#: A convolution that would need more runs of channels than this is better served by the shuffle.
MAX_RUNS = 10


@graph_pass(exact=False, checks_cost=False, tuning=True)
def dissolve_channel_shuffles(editor: Editor) -> None:
    """Conv(shuffle(x), w) = Conv(x, w in the order of x), if that leaves no shuffle"""
    remove_channel_shuffles(editor, MAX_RUNS)
