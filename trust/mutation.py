"""Deletes each condition of some source files in turn, and reports those without which every test still passes.

The tests run once as they are, while each condition notes its answers. A mutant can only fail a test in which
its condition gave the other answer, so only those tests run again, the likeliest first, until one fails.
"""

import os
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import click
import pytest
from _pytest.runner import runtestprotocol

from trust.conditions import Switchboard
from trust.trials import Finding, if_killed, isolated, limit_cpu

#: The conditions that no test can tell from their absence, each with the reason.
HARMLESS = Path(__file__).with_name("harmless_conditions.txt")
#: A test that takes this many times as long as before, and two seconds more, has hung.
SLOWDOWN = 10
_CACHE_KEY = "trust/killers"


def harmless():
    """The names of the listed mutants. An indented line below one, or below several, gives the reason."""
    lines = HARMLESS.read_text(encoding="utf-8").splitlines()
    return {line for line in lines if line and not line.startswith(("#", " "))}


def mutate(files, arguments, *, again=False, tries=None):
    """Run pytest with these arguments against the mutants of the files. True if none survives."""
    run = _Run(Switchboard(files), again, tries)
    run.board.install()
    status = pytest.main(
        [*arguments, "-qq", "--tb=no", "--assert=plain", "-p", "no:xdist", "-p", "no:faulthandler"], [run]
    )
    return status == 0 and run.is_clean


class _Run:
    """A plugin that takes over pytest's main loop."""

    def __init__(self, board, again, tries):
        self.board, self.again, self.tries, self.is_clean = board, again, tries, False
        #: For each mutant, the tests in which it would decide otherwise.
        self.witnesses = defaultdict(list)
        self.seconds, self.killers = {}, {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session):
        if session.testsfailed or not session.items:
            return None
        mutants, listed = self.board.mutants, harmless()
        self.killers = session.config.cache.get(_CACHE_KEY, {})
        failing = [item.nodeid for item in session.items if not self._record(item)]
        excused = {n for n, mutant in enumerate(mutants) if mutant.name in listed}
        earlier = {n for n, mutant in enumerate(mutants) if self.again and mutant.name in self.killers}
        open_ones = sorted(set(range(len(mutants))) - excused - earlier, key=mutants.__getitem__)
        tally = Counter({"killed": 0, "survived": 0, "listed as harmless": len(excused)})
        for number, finding in isolated(self._trial, open_ones):
            mutant = mutants[number]
            tally[finding.status] += 1
            if finding.status == "survived":
                self.killers.pop(mutant.name, None)
                click.echo(f"{mutant.name}    [line {mutant.line}; {finding.cause}]")
            else:
                self.killers[mutant.name] = finding.cause
        session.config.cache.set(_CACHE_KEY, self.killers)
        stems, names = {mutant.file.stem for mutant in mutants}, {mutant.name for mutant in mutants}
        stale = sorted(name for name in listed - names if name.partition(".")[0] in stems)
        for heading, lines in (("Fails as it is", failing), (f"Only in {HARMLESS.name}", stale)):
            for line in lines:
                click.echo(f"{heading}: {line}")
        tally.update({"killed in an earlier run": len(earlier - excused)} if self.again else {})
        click.echo(
            f"{len(mutants):,} mutants against {len(session.items):,} tests in {sum(os.times()[:4]):.0f} CPU "
            f"seconds: {', '.join(f'{count:,} {status}' for status, count in tally.items())}"
        )
        self.is_clean = not (tally["survived"] or failing or stale)
        return True

    def _record(self, item):
        start = time.process_time()
        passes = self._passes(item)
        self.seconds[item] = time.process_time() - start
        differing = self.board.take_differing()
        for number in differing if passes else ():
            self.witnesses[number].append(item)
        return passes

    def _passes(self, item):
        self.board.clear_caches()
        sys.last_traceback = None  # it would keep the last failure's models alive
        return not any(report.failed for report in runtestprotocol(item, log=False))

    def _trial(self, number):
        mutant, witnesses = self.board.mutants[number], self.witnesses[number]
        killer, function = self.killers.get(mutant.name, ""), mutant.name.partition(":")[0].partition(".")[2]

        def distance(item):
            is_own = f"[{mutant.file.stem}-" in item.name
            return (
                not killer.startswith(item.nodeid),
                not is_own,
                function not in item.name,
                self.seconds[item],
            )

        own = sum(not distance(item)[1] for item in witnesses)
        chosen = sorted(witnesses, key=distance)[: self.tries and self.tries + own]
        self.board.active = number
        for item in chosen:
            if_killed("killed", item.nodeid)
            limit_cpu(2 + SLOWDOWN * self.seconds[item])
            if not self._passes(item):
                return Finding("killed", item.nodeid)
        tried = len(chosen)
        return Finding(
            "survived", f"{tried} of {len(witnesses)} tests pass" if tried else "no test decides otherwise"
        )
