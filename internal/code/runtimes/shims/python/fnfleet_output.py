"""What a handler prints: it is marked with a tag if it could be taken for another call's."""

import contextlib
import contextvars
import functools
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

# A write of up to this size to a pipe is never mixed with another.
MAX_RECORD_BYTES = 4096


@dataclass
class Call:
    tag: bytes  # empty if the call has the process to itself
    answered: bool = False


# The call that started the running code. Tasks and callbacks of asyncio inherit it.
current_call: contextvars.ContextVar[Call | None] = contextvars.ContextVar("current_call", default=None)
# Tags output that belongs only in the pod's log. It is set if each call has the process to itself.
pod_tag = b""
# The unbuffered files under sys.stdout and sys.stderr, taken before a handler can replace those.
FILES: list[Any] = [sys.stdout.buffer, sys.stderr.buffer]
PLAIN_WRITES = [file.write for file in FILES]
START_THREAD = threading.Thread.start
SUBMIT = ThreadPoolExecutor.submit


def write_output(write: Callable[[Any], int], data: Any) -> int:
    call = current_call.get()
    tag = call and (call.tag or (call.answered and pod_tag))
    return write_records(write, tag, data) if tag else write(data)


def write_records(write: Callable[[Any], int], tag: bytes, data: Any) -> int:
    """Writes data as the records that PROTOCOL.md describes."""
    data = bytes(data)
    capacity = MAX_RECORD_BYTES - len(b"\x1e%s %d\n" % (tag, MAX_RECORD_BYTES))
    for at in range(0, len(data), capacity):
        piece = data[at : at + capacity]
        write(b"\x1e%s %d\n%s" % (tag, len(piece), piece))
    return len(data)


def notify_agent(notice: str, line: str) -> None:
    """Sends one of the notices that PROTOCOL.md describes, with a line for the pod's log."""
    with contextlib.suppress(OSError, ValueError):  # the handler has closed the file
        write_records(PLAIN_WRITES[1], pod_tag + b"-" + notice.encode(), line.encode())


def with_current_call(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns function so that it belongs to the current call in whichever thread runs it."""
    call = current_call.get()

    def followed(*args: Any, **kwargs: Any) -> Any:
        current_call.set(call)
        return function(*args, **kwargs)

    return followed


def start_thread(thread: Any) -> None:
    thread.run = with_current_call(thread.run)
    START_THREAD(thread)


def submit(executor: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return SUBMIT(executor, with_current_call(function), *args, **kwargs)


def follow_calls(tag_for_pod: str) -> None:
    """Changes the files in place, since a logger may hold them already. Threads do not inherit context variables."""
    global pod_tag
    pod_tag = tag_for_pod.encode()
    for file, write in zip(FILES, PLAIN_WRITES, strict=True):
        file.write = functools.partial(write_output, write)
    threading.Thread.start = start_thread  # type: ignore[assignment,method-assign]
    ThreadPoolExecutor.submit = submit  # type: ignore[assignment,method-assign]
