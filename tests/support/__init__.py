"""What the tests share: models from text, running them in ONNX Runtime, and comparing."""

from support.docs import assert_table_is_current
from support.models import (
    assert_same,
    feeds_for,
    op_counts,
    optimized,
    parse,
    run,
    to_proto,
)

__all__ = [
    "assert_same",
    "assert_table_is_current",
    "feeds_for",
    "op_counts",
    "optimized",
    "parse",
    "run",
    "to_proto",
]
