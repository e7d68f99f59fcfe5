"""fnfleet's Python runtime: loads one handler and serves it on the socket at descriptor 3.

shims.go has the protocol, and docs/runtimes.md what a handler sees.
"""

import contextlib
import contextvars
import io
import json
import os
import queue
import select
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from typing import NoReturn

from fnfleet_bottle import BottleStandIn, bind_bottle, real_bottle
from fnfleet_event import Event
from fnfleet_fields import HeaderDict, RefusalError
from fnfleet_load import Function, load
from fnfleet_loop import Loop
from fnfleet_output import set_tag
from fnfleet_request import Request
from fnfleet_response import HTTPResponse
from fnfleet_result import failure, is_response, serialize, take_head

LISTENER_FD = 3
DEFAULT_PAYLOAD_BYTES = 16 << 20
DEFAULT_TIMEOUT_SECONDS = 180
AGENT_HEADERS = {"Fnfleet-Log-Tag", "Fnfleet-Payload-Limit", "Fnfleet-Timeout"}


def read_request(line: bytes, stream: io.BufferedReader) -> tuple[Request, dict[str, str]]:
    """Reads what follows a request line, and returns the agent's own headers apart. The agent sends no bad request."""
    method, target, _ = line.decode(errors="surrogateescape").split(" ")
    sent: dict[str, str] = {}
    while field := stream.readline().rstrip(b"\r\n"):
        name, _, value = field.decode(errors="surrogateescape").partition(":")
        name, value = name.title(), value.strip(" \t")
        sent[name] = f"{sent[name]}{';' if name == 'Cookie' else ','} {value}" if name in sent else value
    length = int(sent.get("Content-Length", 0))
    content = stream.read(length)
    if len(content) < length:
        raise ConnectionError("the request ended early")
    agents = {name: sent.pop(name) for name in AGENT_HEADERS & sent.keys()}
    headers = HeaderDict()
    # Bottle takes "_" in a name for "-". A caller's X_Forwarded_For must not replace the fleet's X-Forwarded-For.
    headers.dict = {
        dashed: [value]
        for name, value in sent.items()
        if (dashed := name.replace("_", "-")) == name or dashed not in sent
    }
    return Request(method, target, headers, content), agents


def call(function: Function, loop: Loop, request: Request, agents: dict[str, str]) -> bytes:
    """Returns the handler's answer, or raises what the handler has."""
    timeout = float(agents.get("Fnfleet-Timeout", DEFAULT_TIMEOUT_SECONDS))
    limit = function.max_body_bytes
    if limit is None:
        limit = int(agents.get("Fnfleet-Payload-Limit", DEFAULT_PAYLOAD_BYTES))  # which the fleet has enforced
    elif len(request.content) > limit:
        raise RefusalError(413, f"the body is over {limit} bytes; FUNC_MEMFILE_MAX sets the limit")
    response = HTTPResponse()
    bottle = real_bottle()
    bound = bind_bottle(bottle, request, limit) if bottle else None
    context = {**function.context, "timeout": timeout, "body-size-limit": limit}
    try:
        result = loop.finish(function.handler(Event(request, response), context))
        # As in Bottle, a response that is returned replaces what was set on bottle.response.
        if bound is not None and not is_response(result):
            take_head(response, bound)
            if bound.status_code != HTTPResponse.default_status:
                response.status = bound.status_code
        return serialize(response, result, request.method)
    except Exception as error:
        if not is_response(error):
            raise
        return serialize(response, error, request.method)


class Server:
    """Gives each connection a thread. The main thread accepts, and loads: an import may set signal handlers."""

    def __init__(self) -> None:
        self.function: Function | None = None
        self.loop = Loop()
        self.loads: queue.SimpleQueue[tuple[bytes, Future[Function]]] = queue.SimpleQueue()
        # A byte in this pipe wakes the main thread: a signal's number, or zero for a load.
        self.woken, self.wake = os.pipe()
        self.changed = threading.Condition()  # guards calls
        self.calls = 0
        self.stopping = False

    def run(self) -> None:
        """Serves until SIGTERM, and then until no call is under way."""
        os.set_blocking(self.wake, False)
        signal.set_wakeup_fd(self.wake)
        signal.signal(signal.SIGTERM, lambda *_: None)
        os.register_at_fork(after_in_child=restore_signals)
        with socket.socket(fileno=LISTENER_FD) as listener:
            listener.set_inheritable(False)
            while not self.stopping:
                if self.woken in select.select([LISTENER_FD, self.woken], [], [])[0]:
                    self.stopping = signal.SIGTERM in os.read(self.woken, 64)
                    self.run_loads()
                else:
                    threading.Thread(target=self.serve, args=[listener.accept()[0]]).start()
        with self.changed:
            self.changed.wait_for(lambda: self.calls == 0)

    def run_loads(self) -> None:
        while not self.loads.empty():
            spec, outcome = self.loads.get()
            try:
                function = load(json.loads(spec))
                self.loop.adopt()
                outcome.set_result(function)
            except RefusalError as error:
                outcome.set_exception(error)
            except (KeyError, OSError, TypeError, ValueError) as error:
                outcome.set_exception(RefusalError(422, f"{type(error).__name__}: {error}"))

    def serve(self, connection: socket.socket) -> None:
        connection.settimeout(None)  # whatever default the handler has set
        with contextlib.suppress(ConnectionError), connection, connection.makefile("rb") as stream:
            while not self.stopping and (line := stream.readline()):
                with self.counted():
                    # Each call starts with no context variable set, although it shares its thread with earlier ones.
                    connection.sendall(contextvars.Context().run(self.answer, *read_request(line, stream)))

    @contextlib.contextmanager
    def counted(self) -> Iterator[None]:
        with self.changed:
            self.calls += 1
        try:
            yield
        finally:
            with self.changed:
                self.calls -= 1
                self.changed.notify()

    def answer(self, request: Request, agents: dict[str, str]) -> bytes:
        set_tag(agents.get("Fnfleet-Log-Tag", ""))
        try:
            return call(self.function, self.loop, request, agents) if self.function else self.specialize(request)
        except BaseException as error:  # sys.exit() in a handler ends only its call
            return serialize(HTTPResponse(), failure(error), request.method)

    def specialize(self, request: Request) -> bytes:
        if request.method == "POST":
            outcome: Future[Function] = Future()
            self.loads.put((request.content, outcome))
            os.write(self.wake, b"\0")
            self.function = outcome.result()
        return serialize(HTTPResponse(status=204), None, request.method)


def restore_signals() -> None:
    """Lets SIGTERM end a process that a handler forked, where it would otherwise stop the server."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def main() -> NoReturn:
    sys.dont_write_bytecode = True  # a function's folder may be shared, and is stored by content
    sys.meta_path.append(BottleStandIn())
    Server().run()
    os._exit(0)  # without waiting for idle connections, or for threads that the handler left


if __name__ == "__main__":
    main()
