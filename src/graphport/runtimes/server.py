"""The child process. It holds one model at a time; requests and replies are pickled pairs on its pipes."""

import contextlib
import importlib
import os
import pickle
import queue
import sys
import threading
from typing import Any

from graphport.runtimes import Run

MEMORY_SHARE = 0.75  # of the machine's memory; past it an allocation fails, where it would start to swap


def _limit_memory() -> None:
    with contextlib.suppress(ImportError, ValueError, OSError):  # not every system has such limits
        import resource

        limit = int(MEMORY_SHARE * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _listen(requests: "queue.SimpleQueue[tuple[str, Any]]") -> None:
    """Pass requests on. Leave at once when the parent has gone, even in the middle of an endless run."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def serve(expected: list[str]) -> None:
    """Answer requests: a runtime's name loads a model, "run" runs it, "unload" frees it.

    The `expected` runtimes are imported while there is nothing to do.
    """
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # runtimes print
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # a check has no reason to report on the model
    _limit_memory()
    requests: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[requests], daemon=True).start()
    run: Run | None = None
    while True:
        while expected and requests.empty():
            with contextlib.suppress(ImportError):
                importlib.import_module(f"{__package__}.{expected.pop(0)}")
        kind, argument = requests.get()
        reply: tuple[bool, Any] = (True, None)
        try:
            if kind == "run" and run:
                reply = (True, run(argument))
            else:
                run = None
                if kind != "unload":
                    run = importlib.import_module(f"{__package__}.{kind}").load(**argument)
        except Exception as error:  # each runtime has exception classes of its own
            reply = (False, str(error) or type(error).__name__)
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()
