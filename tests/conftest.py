import pytest

from graphport.passes.pipeline import all_steps
from graphport.rewrite.steps import STEPS


@pytest.fixture
def own_rules():
    """Rules that a test registers go when it ends."""
    built_in = {step.name for step in all_steps()}
    yield
    for name in STEPS.keys() - built_in:
        del STEPS[name]
