import pytest

from graphport.rewrite.registry import PLUGINS, STEPS


@pytest.fixture
def own_rules():
    """Rules that a test registers go when it ends."""
    yield
    for name in PLUGINS:
        del STEPS[name]
    PLUGINS.clear()
