"""`graphport rules`"""

import click

from graphport.cli import flags
from graphport.cli.terminal import say, say_json


@click.command(short_help="List the rules of rewriting.")
@flags.plugin
@flags.as_json
def rules(*, as_json: bool) -> None:
    """List every rule, its identity, and whether it keeps every bit."""
    from graphport.api.pipeline import families
    from graphport.report.rules import describe, rule_lines

    described = describe(families())
    if as_json:
        say_json([rule._asdict() for rule in described])
    else:
        say("\n".join(rule_lines(described)))
