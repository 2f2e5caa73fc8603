"""`graphport rules`"""

import click

from graphport.cli import flags
from graphport.cli.terminal import say, say_json


@click.command(short_help="List the rules of rewriting.")
@flags.plugin
@flags.as_json
def rules(*, as_json: bool) -> None:
    """List every rule, its identity, and whether it keeps every bit."""
    from graphport.passes.pipeline import all_steps
    from graphport.report.rules import describe, rule_lines

    described = describe(all_steps())
    if as_json:
        say_json([rule._asdict() for rule in described])
    else:
        say("\n".join(rule_lines(described)))
