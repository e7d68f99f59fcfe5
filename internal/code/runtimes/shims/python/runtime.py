"""fnfleet's Python runtime: loads one handler and serves it on the socket at descriptor 3.

PROTOCOL.md has the protocol, and docs/runtimes.md what a handler sees.
"""

import contextlib
import contextvars
import io
import json
import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from typing import NoReturn

from fnfleet_bottle import BottleStandIn, bind_bottle, real_bottle
from fnfleet_event import Event
from fnfleet_exit import ExitGuard, exit_as_asked, exit_now
from fnfleet_fields import HeaderDict, RefusalError
from fnfleet_load import Function, load
from fnfleet_loop import Loop
from fnfleet_output import Call, current_call, follow_calls
from fnfleet_request import Request
from fnfleet_response import HTTPResponse
from fnfleet_result import failure, is_response, serialize, take_head

LISTENER_FD = 3
DEFAULT_PAYLOAD_BYTES = 16 << 20
DEFAULT_TIMEOUT_SECONDS = 180
AGENT_HEADERS = {"Fnfleet-Log-Tag", "Fnfleet-Payload-Limit", "Fnfleet-Timeout"}


def read_request(line: bytes, stream: io.BufferedReader) -> tuple[Request, dict[str, str]]:
    """Reads what follows a request line, and returns the agent's headers separately. Requests are well formed."""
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
    """Loads the handler on the main thread, and calls it there too, as sqlite3 and signal require.

    Only where calls share the process does each connection get a thread.
    """

    def __init__(self) -> None:
        self.function: Function | None = None
        self.loop = Loop()
        self.exits: ExitGuard | None = None  # set if each call has the process to itself
        self.changed = threading.Condition()  # guards calls
        self.calls = 0
        self.stopping = False

    def run(self) -> None:
        """Serves until SIGTERM, and then until no call is under way."""
        signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGTERM, lambda *_: None)
        os.register_at_fork(after_in_child=restore_signals)
        poll = select.poll()
        poll.register(signals, select.POLLIN)
        poll.register(LISTENER_FD, select.POLLIN)
        connections: dict[int, tuple[socket.socket, io.BufferedReader]] = {}
        with socket.socket(fileno=LISTENER_FD) as listener:
            listener.set_inheritable(False)
            while not self.stopping:
                ready = poll.poll()[0][0]
                if ready == signals:
                    self.stopping = signal.SIGTERM in os.read(signals, 64)
                elif ready == LISTENER_FD:
                    connection = listener.accept()[0]
                    connection.settimeout(None)  # whatever default the handler has set
                    connections[connection.fileno()] = connection, connection.makefile("rb")
                    poll.register(connection, select.POLLIN)
                elif self.function and not self.exits:
                    poll.unregister(ready)
                    threading.Thread(target=self.serve_all, args=connections.pop(ready)).start()
                elif not self.serve_one(*connections[ready]):
                    poll.unregister(ready)
                    for each in connections.pop(ready):
                        each.close()
        with self.changed:
            self.changed.wait_for(lambda: self.calls == 0)

    def serve_all(self, connection: socket.socket, stream: io.BufferedReader) -> None:
        with connection, stream:
            while not self.stopping and self.serve_one(connection, stream):
                pass

    def serve_one(self, connection: socket.socket, stream: io.BufferedReader) -> bool:
        """Answers the next request, and returns whether the connection is still open."""
        try:
            if line := stream.readline():
                with self.exits.postponing() if self.exits else self.counted():
                    # Each call starts with no context variable set, although it shares its thread with earlier ones.
                    connection.sendall(contextvars.Context().run(self.answer, *read_request(line, stream)))
        except ConnectionError:
            return False
        return bool(line)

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
        if not self.function:
            return self.specialize(request)
        this = Call(agents.get("Fnfleet-Log-Tag", "").encode())
        current_call.set(this)
        try:
            return call(self.function, self.loop, request, agents)
        except BaseException as error:  # in a shared process, sys.exit() ends only its call
            if self.exits and isinstance(error, SystemExit):
                exit_as_asked(error)
            return serialize(HTTPResponse(), failure(error), request.method)
        finally:
            this.answered = True
            if self.exits:
                signal.alarm(0)  # an alarm that the handler left set would interrupt a later call

    def specialize(self, request: Request) -> bytes:
        response = HTTPResponse(status=204)
        try:
            if request.method == "POST":
                spec = json.loads(request.content)
                follow_calls(spec.get("podTag", ""))
                if spec.get("podTag"):
                    self.exits = ExitGuard()
                self.function = load(spec)
                self.loop.adopt()
        except RefusalError as error:
            response = failure(error)
        except (KeyError, OSError, TypeError, ValueError) as error:
            response = failure(RefusalError(422, f"{type(error).__name__}: {error}"))
        return serialize(HTTPResponse(), response, request.method)


def restore_signals() -> None:
    """Lets SIGTERM end a process that a handler forked, where it would otherwise stop the server."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def main() -> NoReturn:
    sys.dont_write_bytecode = True  # a function's folder may be shared, and is stored by content
    sys.meta_path.append(BottleStandIn())
    Server().run()
    exit_now(0)  # without waiting for idle connections, or for threads that the handler left


if __name__ == "__main__":
    main()
