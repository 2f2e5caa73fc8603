"""Runs many small trials in a child process, so that a crash or a hang costs one trial and is counted."""

import faulthandler
import multiprocessing
import re
import resource
import signal
import traceback
import warnings
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

CPU_SECONDS = 20
ADDRESS_SPACE = 4 << 30
#: Every other status is a fault of ours.
HARMLESS = frozenset(("right", "within rounding", "converted", "refused", "no reference", "known difference"))

_parent = None


@dataclass
class Finding:
    status: str
    #: Findings with the same status and cause are taken to be one fault.
    cause: str = ""
    details: str = ""
    #: What the trial exercised, such as the rules that fired.
    covered: frozenset = frozenset()

    @property
    def is_fault(self):
        return self.status not in HARMLESS


def crashed(error):
    """The finding for an exception, with the innermost line of graphport as its cause."""
    frames = traceback.extract_tb(error.__traceback__)
    frame = ([frame for frame in frames if "graphport" in Path(frame.filename).parts] or frames)[-1]
    place = "/".join(Path(frame.filename).parts[-2:])
    details = "".join(traceback.format_exception(error, limit=-4))[-1500:]
    return Finding("crash", f"{type(error).__name__} in {frame.name}, {place}", details)


def gist(error):
    """The start of a message, without the names and numbers that differ from case to case."""
    return " ".join(re.sub(r"'[^']*'|\d+", "", str(error)).split())[:110]


def if_killed(status, cause=""):
    """Say what it means if the process dies from here on. An oracle's crash is no fault of ours."""
    if _parent is not None:
        _parent.send((False, Finding(status, cause)))


def isolated(trial, cases):
    """Each case with the `Finding` of `trial(case)`."""
    context, cases, done = multiprocessing.get_context("fork"), list(cases), 0
    while done < len(cases):
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=_serve, args=(trial, cases[done:], sender), daemon=True)
        child.start()
        sender.close()
        finding = Finding("killed")
        try:
            while done < len(cases):
                is_final, finding = receiver.recv()
                if is_final:
                    yield cases[done], finding
                    done += 1
        except EOFError:
            child.join()
            how = "out of time" if child.exitcode == -signal.SIGPROF else f"exit {child.exitcode}"
            yield cases[done], Finding(finding.status, f"{finding.cause} ({how})".strip())
            done += 1
        finally:
            child.kill()
            child.join()


def _serve(trial, cases, sender):
    global _parent
    _parent = sender
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    limit = pages * resource.getpagesize() + ADDRESS_SPACE
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore")
    faulthandler.register(signal.SIGPROF, file=2, all_threads=False, chain=True)
    for case in cases:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        if_killed("killed")
        try:
            finding = trial(case)
        except Exception as error:
            finding = crashed(error)
        sender.send((True, finding))


@dataclass
class Tally:
    statuses: Counter = field(default_factory=Counter)
    causes: Counter = field(default_factory=Counter)
    covered: Counter = field(default_factory=Counter)
    #: The first case of each fault.
    faults: dict = field(default_factory=dict)

    def add(self, case, finding):
        """Count a finding. True if it is a fault that was not seen before."""
        key = finding.status, finding.cause
        self.statuses[finding.status] += 1
        self.causes[key] += 1
        self.covered.update(finding.covered)
        return finding.is_fault and self.faults.setdefault(key, case) is case


def tally_of(trial, cases):
    tally = Tally()
    for case, finding in isolated(trial, cases):
        tally.add(case, finding)
    return tally
