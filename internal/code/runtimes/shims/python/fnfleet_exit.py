"""Guards exits when each call has the process to itself. An exit by any code but the current call is postponed."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import NoReturn

from fnfleet_output import current_call, notify_agent

exit_now = os._exit


def exit_as_asked(request: SystemExit) -> NoReturn:
    """Ends the process with the code that Python would, but waits for no thread."""
    if isinstance(request.code, int | None):
        exit_now((request.code or 0) & 0xFF)
    print(request.code, file=sys.stderr)
    exit_now(1)


class ExitGuard:
    """Replaces os._exit(). A sys.exit() that a call leaves behind needs no guard: it ends only its thread or task."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.lock = threading.RLock()  # guards the fields below; reentrant, as a signal's handler may exit
        self.busy = self.used = False
        self.postponed: int | None = None
        os._exit = self.exit

    def exit(self, status: int) -> NoReturn:
        call = current_call.get()
        if os.getpid() != self.pid or (call and not call.answered):
            exit_now(status)
        with self.lock:
            if self.postponed is None:
                self.postponed = status
                self.exit_if_due()
                notify_agent("exiting", f"fnfleet: os._exit({status}) waits for the call under way\n")
        # Raise, so that the code after the exit does not run. Blocking could stop the event loop that the call needs.
        raise SystemExit(status)

    def exit_if_due(self) -> None:
        if self.postponed is not None and not self.busy:
            if self.used:
                notify_agent("exited", "fnfleet: the process exits between two calls\n")
            exit_now(self.postponed)

    @contextlib.contextmanager
    def postponing(self) -> Iterator[None]:
        """Postpones an exit by other code until the block ends."""
        with self.lock:
            self.busy = self.used = True
        try:
            yield
        finally:
            with self.lock:
                self.busy = False
                self.exit_if_due()
