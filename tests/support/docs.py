"""Keeps the generated tables of the docs current. `UPDATE_DOCS=1 pytest` rewrites them."""

import os
import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def assert_table_is_current(page, name, text):
    """`docs/<page>` holds `text` between `<!-- name -->` and `<!-- /name -->`."""
    path = DOCS / page
    found = path.read_text(encoding="utf-8")
    block = re.compile(f"<!-- {name} -->.*?<!-- /{name} -->", re.DOTALL)
    assert block.search(found), f"{page} has no block {name!r}"
    wanted = block.sub(lambda _: f"<!-- {name} -->\n{text.strip()}\n<!-- /{name} -->", found)
    if os.environ.get("UPDATE_DOCS"):
        path.write_text(wanted, encoding="utf-8")
    else:
        assert found == wanted, f"{page} is out of date: run the tests with UPDATE_DOCS=1"
