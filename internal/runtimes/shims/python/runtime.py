"""fnfleet's Python runtime: loads one handler and serves it on the socket at descriptor 3.

shims.go has the protocol, and docs/runtimes.md what a handler sees.
"""

import asyncio
import base64
import contextlib
import email.parser
import email.policy
import functools
import http.client
import http.cookies
import importlib
import importlib.machinery
import importlib.util
import inspect
import io
import json
import os
import queue
import re
import select
import signal
import site
import socket
import sys
import threading
import time
import traceback
import types
import urllib.error
import urllib.parse
import urllib.request
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NoReturn, Self

from fnfleet_output import set_tag

LISTENER_FD = 3
MAX_LOG_BYTES = 4096
DEFAULT_MAX_BODY_BYTES = 100 << 20
DEFAULT_TIMEOUT_SECONDS = 180
PACKAGES = ".packages"

JSON = "application/json"
STRUCTURED_EVENT = "application/cloudevents+json"
PLAIN_TEXT = {"Content-Type": "text/plain; charset=utf-8"}
HEADER_LINE = re.compile(r"[\w!#$%&'*+.^`|~-]+: [^\x00-\x08\x0a-\x1f\x7f]*", re.ASCII)
FRAMING_HEADERS = {"connection", "content-length", "transfer-encoding"}

Pairs = Iterable[tuple[str, Any]]


class RefusalError(Exception):
    """A fault whose message is complete as it stands, and the status that answers it."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


# Requests and responses


class MultiDict(Mapping[str, Any]):
    """Bottle's dictionary of queries and forms, in which a key has its last value."""

    def __init__(self, pairs: Pairs = ()) -> None:
        self._values: dict[str, list[Any]] = {}
        for key, value in pairs:
            self.append(key, value)

    @staticmethod
    def _canonical(key: str) -> str:
        return key

    def __getitem__(self, key: str) -> Any:
        return self._values[self._canonical(key)][-1]

    def __setitem__(self, key: str, value: Any) -> None:
        self._values[self._canonical(key)] = [value]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_"):
            raise AttributeError(key)
        return self.get(key, "")

    def __repr__(self) -> str:
        return repr(dict(self))

    def append(self, key: str, value: Any) -> None:
        self._values.setdefault(self._canonical(key), []).append(value)

    def get(self, key: str, default: Any = None, index: int = -1, type: Callable[[Any], Any] | None = None) -> Any:
        try:
            value = self.getall(key)[index]
            return type(value) if type else value
        except (IndexError, ValueError):
            return default

    def getall(self, key: str) -> list[Any]:
        return self._values.get(self._canonical(key), [])

    def allitems(self) -> list[tuple[str, Any]]:
        return [(key, value) for key, values in self._values.items() for value in values]

    def decode(self) -> Self:
        return self

    getlist = getall
    getunicode = get


class Headers(MultiDict):
    """A MultiDict whose keys ignore case."""

    @staticmethod
    def _canonical(key: str) -> str:
        return key.title()


@dataclass
class Upload:
    """A file in a multipart form."""

    name: str
    filename: str
    content_type: str
    file: io.BytesIO


class Request:
    """The members of Bottle's request that handlers commonly use."""

    def __init__(self, method: str, target: str, headers: Headers, content: bytes) -> None:
        self.method = method
        self.headers = headers
        self.content = content
        self.content_length = len(content)
        self.content_type: str = headers.get("Content-Type", "").lower()
        self.media_type = self.content_type.partition(";")[0].strip()
        path, _, self.query_string = target.partition("?")
        self.path = self.fullpath = urllib.parse.unquote(path)
        self.url = f"http://{headers.get('Host', '')}{target}"

    def get_header(self, name: str, default: Any = None) -> Any:
        return self.headers.get(name, default)

    def get_cookie(self, name: str, default: Any = None) -> Any:
        return self.cookies.get(name, default)

    @property
    def body(self) -> io.BytesIO:
        return io.BytesIO(self.content)

    @functools.cached_property
    def json(self) -> Any:
        return json.loads(self.content) if self.media_type == JSON and self.content else None

    @functools.cached_property
    def query(self) -> MultiDict:
        return MultiDict(urllib.parse.parse_qsl(self.query_string, keep_blank_values=True))

    @functools.cached_property
    def cookies(self) -> MultiDict:
        jar = http.cookies.SimpleCookie(self.headers.get("Cookie", ""))
        return MultiDict((name, morsel.value) for name, morsel in jar.items())

    @functools.cached_property
    def POST(self) -> MultiDict:
        if self.media_type.startswith("multipart/"):
            return MultiDict(self._parts())
        return MultiDict(urllib.parse.parse_qsl(self.content.decode(errors="replace"), keep_blank_values=True))

    @property
    def GET(self) -> MultiDict:
        return self.query

    @property
    def forms(self) -> MultiDict:
        return MultiDict(item for item in self.POST.allitems() if not isinstance(item[1], Upload))

    @property
    def files(self) -> MultiDict:
        return MultiDict(item for item in self.POST.allitems() if isinstance(item[1], Upload))

    @property
    def params(self) -> MultiDict:
        return MultiDict(self.query.allitems() + self.forms.allitems())

    def _parts(self) -> Iterator[tuple[str, str | Upload]]:
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        for part in email.parser.BytesParser(policy=email.policy.HTTP).parsebytes(head + self.content).iter_parts():
            name = str(part.get_param("name", header="Content-Disposition"))
            content = part.get_payload(decode=True)
            if not isinstance(content, bytes):
                continue
            if filename := part.get_filename():
                yield name, Upload(name, Path(filename).name, part.get_content_type(), io.BytesIO(content))
            else:
                yield name, content.decode(errors="replace")


class HTTPResponse(Exception):
    """Bottle's response, which a handler returns or raises."""

    def __init__(
        self,
        body: Any = "",
        status: int | str | None = None,
        headers: Mapping[str, Any] | Pairs | None = None,
        **more_headers: Any,
    ) -> None:
        self.body = body
        self.status = status or 200
        self.headers = Headers(headers.items() if isinstance(headers, Mapping) else headers or ())
        for name, value in more_headers.items():
            self.add_header(name.replace("_", "-"), value)

    @property
    def status_code(self) -> int:
        return int(self.status if isinstance(self.status, int) else self.status.split()[0])

    @property
    def headerlist(self) -> list[tuple[str, Any]]:
        return self.headers.allitems()

    @property
    def content_type(self) -> str:
        return str(self.headers.get("Content-Type", ""))

    @content_type.setter
    def content_type(self, value: str) -> None:
        self.set_header("Content-Type", value)

    def set_header(self, name: str, value: Any) -> None:
        self.headers[name] = value

    def add_header(self, name: str, value: Any) -> None:
        self.headers.append(name, value)


class HTTPError(HTTPResponse):
    """Bottle's error response, whose status comes first."""

    def __init__(self, status: int | str = 500, body: Any = "", **more_headers: Any) -> None:
        super().__init__(body, status, **more_headers)


def abort(code: int = 500, text: str = "") -> NoReturn:
    raise HTTPError(code, text)


class BottleStandIn:
    """The last finder of modules: it gives Bottle's responses to a function that does not bring Bottle."""

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self) if name == "bottle" else None  # type: ignore[arg-type]

    def create_module(self, _: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        vars(module).update(HTTPResponse=HTTPResponse, HTTPError=HTTPError, abort=abort)


def is_response(value: object) -> bool:
    """Recognises Bottle's own responses as well as the stand-in's."""
    return hasattr(value, "headerlist") and hasattr(value, "status_code")


def to_json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")


def to_body(value: Any) -> tuple[bytes, str]:
    """Returns the bytes for a handler's result, and their type unless the handler names another."""
    html = "text/html; charset=UTF-8"
    match value:
        case None:
            return b"", html
        case str():
            return value.encode(errors="surrogateescape"), html
        case bytes() | bytearray() | memoryview():
            return bytes(value), "application/octet-stream"
        case dict():
            return to_json(value), JSON
        case io.IOBase():
            with value:
                return to_body(value.read())
        case Iterable():
            items = list(value)
            if items and all(isinstance(item, str | bytes) for item in items):
                return b"".join(to_body(item)[0] for item in items), to_body(items[0])[1]
            return (to_json(items), JSON) if isinstance(value, list | tuple) or items else (b"", html)
        case _:
            return to_json(value), JSON


def apply_result(response: HTTPResponse, result: Any) -> None:
    match result:
        case _ if is_response(result):
            response.body, response.status = result.body, result.status_code
            kept = [item for item in response.headerlist if item[0] not in result.headers]
            # Only Bottle's headerlist has the cookies, but it also has a default type and re-encoded values.
            own = [item for item in result.headers.allitems() if item[0] != "Set-Cookie"]
            response.headers = Headers(kept + own + [item for item in result.headerlist if item[0] == "Set-Cookie"])
        case tuple((body, int(status))):
            response.body, response.status = body, status
        case _:
            response.body = result
            # An answer of the library "requests" passes through with its type.
            if "content-type" in getattr(result, "headers", ()):
                response.content_type = result.headers["content-type"]


def serialize(response: HTTPResponse, method: str) -> bytes:
    body, content_type = to_body(response.body)
    status = response.status_code
    if not 200 <= status <= 999:
        raise ValueError(f"{status} is not the status of a final response")
    lines = [f"{name}: {value}" for name, value in response.headerlist if name.lower() not in FRAMING_HEADERS]
    for line in lines:
        if not HEADER_LINE.fullmatch(line):
            raise ValueError(f"{line!r} is not a valid header")
    if status in (204, 304):
        body = b""
    else:
        lines.append(f"Content-Length: {len(body)}")
        if "Content-Type" not in response.headers:
            lines.append(f"Content-Type: {content_type}")
    head = "\r\n".join([f"HTTP/1.1 {status} {http.client.responses.get(status, 'Unknown')}", *lines, "", ""])
    return head.encode(errors="surrogateescape") + (b"" if method == "HEAD" else body)


def read_request(line: bytes, stream: io.BufferedReader) -> Request:
    """Reads what follows a request line. The peer is the agent, which sends only well-formed requests."""
    method, target, _ = line.decode(errors="surrogateescape").split(" ")
    headers = Headers()
    while field := stream.readline().rstrip(b"\r\n"):
        name, _, value = field.decode(errors="surrogateescape").partition(":")
        separator = "; " if name.lower() == "cookie" else ", "
        headers[name] = separator.join([*headers.getall(name), value.strip(" \t")])
    length = int(headers.get("Content-Length", 0))
    content = stream.read(length)
    if len(content) < length:
        raise ConnectionError("the request ended early")
    return Request(method, target, headers, content)


# Events


class Span(contextlib.ContextDecorator):
    """An OpenTelemetry span that records nothing."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        return None

    def is_recording(self) -> bool:
        return False

    def get_span_context(self) -> types.SimpleNamespace:
        return types.SimpleNamespace(trace_id=0, span_id=0, is_valid=False)

    def end(self, *_: object, **__: object) -> None:
        return None

    add_event = add_link = record_exception = set_attribute = set_attributes = set_status = update_name = end


class Tracer:
    def start_span(self, *_: object, **__: object) -> Span:
        return Span()

    start_as_current_span = start_span


def parse_data(request: Request) -> Any:
    if request.media_type == JSON:
        return request.json
    if request.media_type.startswith("text/"):
        charset = re.search(r'charset="?([\w-]+)', request.content_type)
        return request.content.decode(charset[1] if charset else "utf-8", errors="replace")
    return request.content


def event_fields(request: Request) -> dict[str, Any]:
    """Returns the event's data and, for a CloudEvent, its attributes."""
    if request.media_type == STRUCTURED_EVENT:
        attributes = json.loads(request.content)
        if not isinstance(attributes, dict) or not {"type", "source"} <= attributes.keys():
            raise RefusalError(400, "a CloudEvent needs a type and a source")
        data = attributes.pop("data", None)
        if "data_base64" in attributes:
            data = base64.b64decode(attributes.pop("data_base64"))
        return {"ce-time": None, **{f"ce-{name}": value for name, value in attributes.items()}, "data": data}
    if "Ce-Type" in request.headers and "Ce-Source" in request.headers:
        return {
            "ce-time": None,
            "ce-datacontenttype": request.get_header("Content-Type"),
            **{name.lower(): value for name, value in request.headers.items() if name.startswith("Ce-")},
            "data": parse_data(request) if request.content else None,
        }
    return {"data": parse_data(request)} if request.content or request.media_type == JSON else {}


def data_members(data: object) -> dict[str, Any]:
    """Returns the members that carry data in a structured CloudEvent."""
    if isinstance(data, bytes):
        return {"datacontenttype": "application/octet-stream", "data_base64": base64.b64encode(data).decode()}
    return {"datacontenttype": "text/plain" if isinstance(data, str) else JSON, "data": data}


class Event(dict[str, Any]):
    """A handler's first argument. The names of its members are Kyma's."""

    tracer = Tracer()

    def __init__(self, request: Request, response: HTTPResponse) -> None:
        try:
            super().__init__(event_fields(request), extensions={"request": request})
        except (LookupError, TypeError, ValueError) as error:
            raise RefusalError(400, f"cannot read the body as {request.media_type}: {error}") from error
        self.req = request
        self._response = response

    @property
    def data(self) -> Any:
        return self.get("data")

    @property
    def ceHeaders(self) -> Self:
        return self

    def setResponseStatus(self, status: int) -> None:
        self._response.status = status

    def setResponseHeader(self, name: str, value: Any) -> None:
        self._response.set_header(name, value)

    def setResponseContentType(self, content_type: str) -> None:
        self._response.content_type = content_type

    def buildResponseCloudEvent(self, event_id: str, event_type: str, event_data: object) -> dict[str, Any]:
        inherited = {name: self.get(f"ce-{name}") for name in ("source", "specversion", "eventtypeversion")}
        return {"id": event_id, "type": event_type, **inherited, **data_members(event_data)}

    def emitCloudEvent(
        self, type: str, source: str, data: object, optionalCloudEventAttributes: Mapping[str, Any] | None = None
    ) -> None:
        required = {"specversion": "1.0", "id": str(uuid.uuid4()), "type": type, "source": source}
        now = datetime.now(UTC).isoformat()
        self.publishCloudEvent({**required, "time": now, **data_members(data), **(optionalCloudEventAttributes or {})})

    def publishCloudEvent(self, data: object) -> types.SimpleNamespace:
        address = os.environ.get("PUBLISHER_PROXY_ADDRESS")
        if not address:
            raise RuntimeError("cannot emit a CloudEvent: PUBLISHER_PROXY_ADDRESS is not set")
        body = json.dumps(data, default=str).encode()
        with urllib.request.urlopen(
            urllib.request.Request(address, body, {"Content-Type": STRUCTURED_EVENT})
        ) as answer:
            return types.SimpleNamespace(
                ok=True, status_code=answer.status, text=answer.read().decode(errors="replace")
            )


# Loading


@dataclass(frozen=True)
class Function:
    handler: Callable[[Event, dict[str, Any]], Any]
    context: Mapping[str, Any]
    max_body_bytes: int


def find_script(name: str) -> Path | None:
    """Returns the script that a module's name or path means."""
    stem = name.removesuffix(".py").replace(".", "/")
    return next((file for file in (Path(f"{stem}.py"), Path(stem, "__init__.py")) if stem and file.is_file()), None)


def find_entry(handler: str) -> tuple[Path, str]:
    """Returns the script and the function that FILE.FUNCTION, FILE or nothing means."""
    stem, _, name = handler.rpartition(".")
    if name != "py" and (file := find_script(stem)):
        return file, name
    if file := find_script(handler or "handler"):
        return file, "main"
    scripts = sorted(Path().glob("*.py"))
    if not handler and len(scripts) == 1:
        return scripts[0], "main"
    names = ", ".join(map(str, scripts)) or "none"
    raise RefusalError(422, f"there is no {(stem or handler or 'handler').replace('.', '/')}.py; scripts: {names}")


def import_script(file: Path) -> types.ModuleType:
    parts = file.parent.parts if file.name == "__init__.py" else (*file.parent.parts, file.stem)
    if parts and parts[0] not in sys.modules and "." not in file.stem:
        return importlib.import_module(".".join(parts))
    # The script's name is not free for it: email.py, say.
    loader = importlib.machinery.SourceFileLoader("fnfleet_handler", str(file.resolve()))
    spec = importlib.machinery.ModuleSpec(loader.name, loader, origin=loader.path)
    spec.has_location = True
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def describe_import_error(error: BaseException, file: Path, root: Path) -> str:
    """Returns the cause, after the innermost place in the user's own code."""
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    message = str(error)
    if isinstance(error, SyntaxError):
        frames.append((error.filename or "", error.lineno))
        message = error.msg
    places = [f"{Path(name).relative_to(root)}:{line}" for name, line in frames if Path(name).is_relative_to(root)]
    own = [place for place in places if not place.startswith(f"{PACKAGES}/")]
    return f"{own[-1] if own else file}: {type(error).__name__}: {message.replace(f'{root}/', '')}"


def find_handler(handler: str, root: Path) -> Any:
    file, name = find_entry(handler)
    try:
        module = import_script(file)
    except BaseException as error:
        traceback.print_exc()
        raise RefusalError(422, describe_import_error(error, file, root)) from error
    if not hasattr(module, name):
        functions = (key for key, value in vars(module).items() if isinstance(value, types.FunctionType))
        raise RefusalError(422, f'{file} has no export "{name}"; exports: {", ".join(functions) or "none"}')
    found = getattr(module, name)
    if not callable(found):
        raise RefusalError(422, f'{file}: the export "{name}" is not a function: its type is {type(found).__name__}')
    if isinstance(found, types.FunctionType):
        try:
            inspect.signature(found, follow_wrapped=False).bind(None, None)
        except TypeError as error:
            raise RefusalError(422, f"{file}: {name} must take two arguments; write {name}(event, context)") from error
    return found


def load(spec: Mapping[str, Any]) -> Function:
    name, namespace, runtime = (spec.get(key, "") for key in ("function", "namespace", "runtime"))
    os.environ.update(FUNC_NAME=name, FUNC_RUNTIME=runtime, SERVICE_NAMESPACE=namespace)
    os.environ.update(spec.get("env") or {})
    time.tzset()
    limit = os.environ.get("FUNC_MEMFILE_MAX") or str(DEFAULT_MAX_BODY_BYTES)
    if not limit.isdecimal():
        raise RefusalError(422, f'FUNC_MEMFILE_MAX is "{limit}", not a number of bytes')

    os.chdir(spec["dir"])
    root = Path.cwd()
    sys.path[:0] = [str(root), str(root / PACKAGES)]
    site.addsitedir(str(root / PACKAGES))
    context = {
        "function-name": name,
        "namespace": namespace,
        "runtime": runtime,
        "body-size-limit": int(limit),
        "memory-limit": os.environ.get("FUNC_MEMORY_LIMIT"),
    }
    return Function(find_handler(spec.get("handler", ""), root), context, int(limit))


# Serving


def call(function: Function, request: Request) -> HTTPResponse:
    timeout = float(request.headers.get("Fnfleet-Timeout", DEFAULT_TIMEOUT_SECONDS))
    set_tag(request.headers.get("Fnfleet-Log-Tag", ""))
    hidden = ("Fnfleet-Timeout", "Fnfleet-Log-Tag")
    request.headers = Headers(item for item in request.headers.allitems() if item[0] not in hidden)
    if request.content_length > function.max_body_bytes:
        raise RefusalError(413, f"the body is over {function.max_body_bytes} bytes; FUNC_MEMFILE_MAX sets the limit")
    response = HTTPResponse()
    event = Event(request, response)
    try:
        result = function.handler(event, {**function.context, "timeout": timeout})
        if isinstance(result, types.CoroutineType):
            result = asyncio.run(result)
    except Exception as error:
        if not is_response(error):
            raise
        result = error
    apply_result(response, result)
    return response


def encode_log(text: str) -> str:
    """Percent-encodes as many whole characters as fit in the header, from the end, where the cause is."""
    pieces = []
    room = MAX_LOG_BYTES
    for character in reversed(text):
        piece = urllib.parse.quote(character, errors="replace")
        room -= len(piece)
        if room < 0:
            break
        pieces.append(piece)
    return "".join(reversed(pieces))


def failure(error: BaseException) -> HTTPResponse:
    if isinstance(error, RefusalError):
        return HTTPResponse(" ".join(str(error).splitlines()), error.status, PLAIN_TEXT)
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    stack = "".join(traceback.format_exception(type(error), error, frames))
    sys.stderr.write(stack)
    return HTTPResponse("Internal server error", 500, {**PLAIN_TEXT, "Fnfleet-Log": encode_log(stack)})


class Server:
    """Gives each connection a thread. The main thread accepts, and loads: an import may set signal handlers."""

    def __init__(self) -> None:
        self.function: Function | None = None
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
                outcome.set_result(load(json.loads(spec)))
            except RefusalError as error:
                outcome.set_exception(error)
            except (KeyError, OSError, TypeError, ValueError) as error:
                outcome.set_exception(RefusalError(422, f"{type(error).__name__}: {error}"))

    def serve(self, connection: socket.socket) -> None:
        connection.settimeout(None)  # whatever default the handler has set
        with contextlib.suppress(ConnectionError), connection, connection.makefile("rb") as stream:
            while not self.stopping and (line := stream.readline()):
                with self.counted():
                    connection.sendall(self.answer(read_request(line, stream)))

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

    def answer(self, request: Request) -> bytes:
        try:
            return serialize(
                call(self.function, request) if self.function else self.specialize(request), request.method
            )
        except BaseException as error:  # sys.exit() in a handler ends only its call
            return serialize(failure(error), request.method)

    def specialize(self, request: Request) -> HTTPResponse:
        if request.method == "POST":
            outcome: Future[Function] = Future()
            self.loads.put((request.content, outcome))
            os.write(self.wake, b"\0")
            self.function = outcome.result()
        return HTTPResponse(status=204)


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
