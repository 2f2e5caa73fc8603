"""Reports as plain text for a terminal."""

from collections.abc import Iterator, Sequence

from graphport.report.summary import Report

SHOWN_OPERATORS = 6
SHOWN_REMARKS = 10


def table(rows: Sequence[Sequence[str]], *, numbers: bool = False) -> Iterator[str]:
    """Aligned columns. With `numbers`, all but the first are set flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, widths, strict=True)
        line = "  ".join(c.rjust(w) if numbers and i else c.ljust(w) for i, (c, w) in enumerate(cells))
        yield f"  {line}".rstrip()


def in_units(count: int) -> str:
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"


def conversion_lines(report: Report, *, verbose: bool) -> Iterator[str]:
    before, after = report.before, report.after
    change = {
        name: after.operators.get(name, 0) - before.operators.get(name, 0)
        for name in {**before.operators, **after.operators}
    }
    changed = sorted(
        (name for name in change if change[name] and name.lower() != "transpose"),
        key=lambda name: -abs(change[name]),
    )
    rows = [
        ("", "before", "after"),
        ("Nodes", f"{before.nodes:,}", f"{after.nodes:,}"),
        ("  Transpose", f"{before.transposes:,}", f"{after.transposes:,}"),
        *(
            (f"  {name}", f"{before.operators.get(name, 0):,}", f"{after.operators.get(name, 0):,}")
            for name in changed[: None if verbose else SHOWN_OPERATORS]
        ),
        ("Weights", in_units(before.weight_bytes), in_units(after.weight_bytes)),
    ]
    yield f"{report.source} -> {report.output}"
    yield from table(rows, numbers=True)
    if verbose:
        yield from _details(report)
    for heading, lines in report.remarks.items():
        shown = lines[: None if verbose else SHOWN_REMARKS]
        yield from [f"{heading}:", *(f"  {line}" for line in shown)] if lines else ()
        if len(shown) < len(lines):
            yield f"  ... and {len(lines) - len(shown)} more (-v)"
    if report.delegation:
        yield report.delegation
    if report.verification is None:
        yield "Not verified (--no-verify)."
    elif report.verification.status == "verified":
        yield report.verification.summary()


def _details(report: Report) -> Iterator[str]:
    sections = {
        "Rewrites": [f"{count:5} {rule}" for rule, count in report.rewrites.items()],
        "Declined at a fork": [f"{r.rule} at {r.node}: {r.reason}" for r in report.declined if r.at_fork],
        "Declined otherwise": [f"{r.rule} at {r.node}: {r.reason}" for r in report.declined if not r.at_fork],
        "Transposes that stay": report.transposes,
    }
    for heading, lines in sections.items():
        if lines:
            yield f"{heading}:"
            yield from (f"  {line}" for line in lines)
