"""What a handler prints: in a shared process it is marked with its call's tag."""

import contextvars
import functools
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

# A write of up to this size to a pipe is never mixed with another.
MAX_RECORD_BYTES = 4096

# The tag of the call that the running code belongs to. Tasks and callbacks of asyncio inherit it.
current_tag: contextvars.ContextVar[bytes] = contextvars.ContextVar("current_tag", default=b"")
# The unbuffered files under sys.stdout and sys.stderr, taken before a handler can replace those.
FILES: list[Any] = [sys.stdout.buffer, sys.stderr.buffer]
PLAIN_WRITES = [file.write for file in FILES]
START_THREAD = threading.Thread.start
SUBMIT = ThreadPoolExecutor.submit


def write_records(write: Callable[[Any], int], data: Any) -> int:
    """Writes data as the records that shims.go describes, or as it is if no call with a tag printed it."""
    tag = current_tag.get()
    if not tag:
        return write(data)
    data = bytes(data)
    room = MAX_RECORD_BYTES - len(b"\x1e%s %d\n" % (tag, MAX_RECORD_BYTES))
    for at in range(0, len(data), room):
        piece = data[at : at + room]
        write(b"\x1e%s %d\n%s" % (tag, len(piece), piece))
    return len(data)


def with_current_tag(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns function so that it prints under the caller's tag in whichever thread runs it."""
    tag = current_tag.get()

    def tagged(*args: Any, **kwargs: Any) -> Any:
        current_tag.set(tag)
        return function(*args, **kwargs)

    return tagged


def start_thread(thread: Any) -> None:
    thread.run = with_current_tag(thread.run)
    START_THREAD(thread)


def submit(executor: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return SUBMIT(executor, with_current_tag(function), *args, **kwargs)


@functools.cache
def start_tagging() -> None:
    """Changes the files in place, since a logger may hold them already. Threads do not inherit context variables."""
    for file, write in zip(FILES, PLAIN_WRITES, strict=True):
        file.write = functools.partial(write_records, write)
    threading.Thread.start = start_thread  # type: ignore[assignment,method-assign]
    ThreadPoolExecutor.submit = submit  # type: ignore[assignment,method-assign]


def set_tag(tag: str) -> None:
    """Marks what is printed in the current context from now on, unless tag is empty."""
    if tag:
        start_tagging()
        current_tag.set(tag.encode())
