"""What mends a corner of the runtime after all optimization, which would take its nodes for needless."""

from graphport.rewrite import Editor, Phase, steps_of

LAST = Phase("last", priced=False, required=True)


def run_last_passes(editor: Editor) -> bool:
    """Run each pass of the phase once. True if the graph changed."""
    before = editor.edits
    for step in steps_of(LAST):
        editor.step = step
        step.function(editor)
    return editor.edits > before
