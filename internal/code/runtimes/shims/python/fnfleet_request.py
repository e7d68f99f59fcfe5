"""Bottle's request, with its forms, uploads and cookies. The standard library parses them."""

import base64
import email.message
import email.parser
import email.utils
import functools
import http.cookies
import io
import json
import os
import re
import shutil
import sys
import unicodedata
import urllib.parse
from collections.abc import Iterator, KeysView
from pathlib import Path
from typing import Any, BinaryIO

from fnfleet_fields import FormsDict, HeaderDict, Pairs, RefusalError, open_cookie

MAX_FILENAME_BYTES = 255
# A Unix socket has no address. The agent is in the same pod, as the proxy in front of a Kyma function is.
PEER = "127.0.0.1"


def parse_fields(encoded: bytes, encoding: str) -> Pairs:
    """Parses a query or a form."""
    return urllib.parse.parse_qsl(encoded.decode(encoding, "replace"), keep_blank_values=True, encoding=encoding)


def parse_cookies(header: str) -> Iterator[tuple[str, str]]:
    """Reads each cookie by itself: SimpleCookie drops a whole header for one that it does not like."""
    unquote = http.cookies.SimpleCookie().value_decode
    for cookie in header.split(";"):
        name, equals, value = cookie.partition("=")
        if equals:
            yield name.strip(), unquote(value.strip())[0]


def parse_auth(header: str) -> tuple[str, str] | None:
    """Returns the user and the password of Basic authentication."""
    try:
        scheme, credentials = header.split()
        user, password = base64.b64decode(credentials).decode().split(":", 1)
    except ValueError:
        return None
    return (user, password) if scheme.lower() == "basic" else None


def parameter(header: str, name: str) -> str | None:
    """Returns a parameter of a header, such as the charset of a Content-Type."""
    if ";" not in header:
        return None
    message = email.message.Message()
    message["Value"] = header
    value = message.get_param(name, header="Value")
    return email.utils.collapse_rfc2231_value(value) if isinstance(value, tuple) else value


def safe_filename(sent: str) -> str:
    """Drops folders, punctuation and the accents of Latin letters, as Bottle does, but keeps other scripts."""
    base = re.split(r"[/\\]", unicodedata.normalize("NFKD", sent))[-1]
    base = unicodedata.normalize("NFC", re.sub(r"(?<![^ -~])[\u0300-\u036f]+", "", base))
    kept = "".join(c for c in base if re.match(r"[\w.\s-]", c) or unicodedata.category(c) in ("Mc", "Mn", "So"))
    name = "-".join(kept.replace("-", " ").split()).strip(".-")
    return name.encode()[:MAX_FILENAME_BYTES].decode(errors="ignore") or "empty"


class FileUpload:
    """A file in a multipart form. raw_filename is as the caller sent it, and filename is safe to save under."""

    def __init__(self, fileobj: BinaryIO, name: str, filename: str, headers: Pairs | None = None) -> None:
        self.file = fileobj
        self.name = name
        self.raw_filename = filename
        self.headers = HeaderDict(headers or ())
        self.content_type: str = self.headers.get("Content-Type", "")
        self.content_length: int = self.headers.get("Content-Length", -1, type=int)
        self.filename = safe_filename(filename)

    def get_header(self, name: str, default: Any = None) -> Any:
        return self.headers.get(name, default)

    def save(self, destination: Any, overwrite: bool = False, chunk_size: int = 1 << 16) -> None:
        """Copies what has not been read yet to an open file, to a path, or into a folder."""
        if isinstance(destination, str | os.PathLike):
            path = Path(destination)
            with (path / self.filename if path.is_dir() else path).open("wb" if overwrite else "xb") as file:
                self.save(file, chunk_size=chunk_size)
            return
        position = self.file.tell()
        shutil.copyfileobj(self.file, destination, chunk_size)
        self.file.seek(position)


def parse_multipart(content_type: str, content: bytes) -> Iterator[tuple[str, str | FileUpload]]:
    """Gives the email package only each part's headers: it would rewrite an uploaded message, and is slow on files."""
    boundary = parameter(content_type, "boundary")
    if not boundary:
        raise ValueError("its Content-Type has no boundary")
    delimiter = re.escape(f"\r\n--{boundary}".encode())
    parts, *closed = re.split(delimiter + rb"--(?=\s|\Z)", b"\r\n" + content, maxsplit=1)
    if not closed:
        raise ValueError("it ends before its last boundary")
    for part in re.split(delimiter + rb"[ \t]*\r\n", parts)[1:]:
        head, _, data = part.partition(b"\r\n\r\n")
        headers = email.parser.HeaderParser().parsestr(head.decode(errors="replace"))
        disposition = headers.get("Content-Disposition", "")
        name = parameter(disposition, "name") or ""
        if filename := parameter(disposition, "filename"):
            yield name, FileUpload(io.BytesIO(data), name, filename, headers.items())
        else:
            charset = headers.get_content_charset() or parameter(content_type, "charset") or "utf-8"
            yield name, data.decode(charset, "replace")


class Request:
    """Parses each part of a request when a handler first asks for it. It can be pickled, for a child process."""

    MEMFILE_MAX = sys.maxsize  # Bottle's own limit on forms and JSON
    chunked = False  # the fleet holds a body whole

    def __init__(self, method: str, target: str, headers: HeaderDict, content: bytes) -> None:
        self.method = method.upper()
        self.headers = headers
        self.content = content
        self.content_type: str = headers.get("Content-Type", "").lower()
        self.media_type = self.content_type.partition(";")[0].strip()
        self.url_args: dict[str, str] = {}
        self.script_name = "/"
        self._target = target
        path, _, self.query_string = target.partition("?")
        # An encoded slash stays encoded, or it would look like a separator of the path.
        self.path = "/" + urllib.parse.unquote(re.sub("%2[fF]", "%252F", path) if "%" in path else path).lstrip("/")

    def __repr__(self) -> str:
        return f"<Request: {self.method} {self.url}>"

    def copy(self) -> "Request":
        return Request(self.method, self._target, HeaderDict(self.headers), self.content)

    # The address

    @property
    def fullpath(self) -> str:
        return self.script_name + self.path[1:]

    @property
    def urlparts(self) -> urllib.parse.SplitResult:
        scheme = self.headers.get("X-Forwarded-Proto") or "http"
        host = self.headers.get("X-Forwarded-Host") or self.headers.get("Host", "")
        path = urllib.parse.quote(self.fullpath, errors="surrogateescape").replace("%252F", "%2F")
        return urllib.parse.SplitResult(scheme, host, path, self.query_string, "")

    @property
    def url(self) -> str:
        return self.urlparts.geturl()

    def path_shift(self, shift: int = 1) -> None:
        """Moves segments from the start of path to the end of script_name, or back if shift is negative."""
        segments = self.fullpath[1:].split("/")
        at = self.script_name.count("/") - 1 + shift
        if not 0 <= at <= len(segments):
            raise ValueError(f"cannot shift {self.fullpath} by {shift}")
        self.script_name, self.path = "/".join(["", *segments[:at], ""]), "/" + "/".join(segments[at:])

    @functools.cached_property
    def query(self) -> FormsDict:
        encoded = self.query_string.encode(errors="surrogateescape")
        return FormsDict._parsed_by(functools.partial(parse_fields, encoded))

    @property
    def GET(self) -> FormsDict:
        return self.query

    # The headers

    def get_header(self, name: str, default: Any = None) -> Any:
        return self.headers.get(name, default)

    @property
    def content_length(self) -> int:
        return int(self.headers.get("Content-Length", -1))

    @property
    def is_xhr(self) -> bool:
        return bool(self.headers.get("X-Requested-With", "").lower() == "xmlhttprequest")

    is_ajax = is_xhr

    @property
    def auth(self) -> tuple[str, str] | None:
        return parse_auth(self.headers.get("Authorization", ""))

    @property
    def remote_route(self) -> list[str]:
        return [address.strip() for address in (self.headers.get("X-Forwarded-For") or PEER).split(",")]

    @property
    def remote_addr(self) -> str:
        return self.remote_route[0]

    @functools.cached_property
    def cookies(self) -> FormsDict:
        return FormsDict(parse_cookies(self.headers.get("Cookie", "")))

    def get_cookie(self, key: str, default: Any = None, secret: Any = None, digestmod: Any = "sha256") -> Any:
        value = self.cookies.get(key, "")
        return open_cookie(key, value, secret, digestmod, default) if secret else value or default

    # The body

    @property
    def body(self) -> io.BytesIO:
        return io.BytesIO(self.content)

    def unreadable(self, cause: Exception) -> RefusalError:
        return RefusalError(400, f"cannot read the body as {self.media_type}: {cause}")

    @functools.cached_property
    def json(self) -> Any:
        if self.media_type not in ("application/json", "application/json-rpc") or not self.content:
            return None
        # JSON shows by its first bytes which kind of Unicode it is in.
        charset = parameter(self.content_type, "charset") or "utf"
        try:
            return json.loads(self.content if charset.startswith("utf") else self.content.decode(charset))
        except (LookupError, RecursionError, ValueError) as error:
            raise self.unreadable(error) from error

    @functools.cached_property
    def POST(self) -> FormsDict:
        if not self.media_type.startswith("multipart/"):
            return FormsDict._parsed_by(functools.partial(parse_fields, self.content))
        try:
            return FormsDict(parse_multipart(self.headers["Content-Type"], self.content))
        except (LookupError, ValueError) as error:
            raise self.unreadable(error) from error

    @functools.cached_property
    def forms(self) -> FormsDict:
        if not self.files:
            return self.POST
        return FormsDict(item for item in self.POST.allitems() if not isinstance(item[1], FileUpload))

    @functools.cached_property
    def files(self) -> FormsDict:
        return FormsDict(item for item in self.POST.allitems() if isinstance(item[1], FileUpload))

    @functools.cached_property
    def params(self) -> FormsDict:
        return FormsDict(self.query.allitems() + self.forms.allitems())

    # The request as WSGI has it, of which Bottle's is also a dictionary

    @functools.cached_property
    def environ(self) -> dict[str, Any]:
        host, _, port = self.headers.get("Host", "").partition(":")
        environ = {
            "REQUEST_METHOD": self.method,
            "REQUEST_URI": self._target,
            "SCRIPT_NAME": self.script_name[:-1],
            "PATH_INFO": self.path,
            "QUERY_STRING": self.query_string,
            "REMOTE_ADDR": PEER,
            "SERVER_NAME": host,
            "SERVER_PORT": port or "80",
            "SERVER_PROTOCOL": "HTTP/1.1",
            "wsgi.input": self.body,
            "wsgi.multiprocess": True,
            "wsgi.multithread": True,
            "wsgi.run_once": False,
            "wsgi.url_scheme": "http",
            "wsgi.version": (1, 0),
        }
        for name in self.headers:
            prefix = "" if name in ("Content-Length", "Content-Type") else "HTTP_"
            environ[prefix + name.upper().replace("-", "_")] = self.headers.raw(name)
        return environ

    def get(self, key: str, default: Any = None) -> Any:
        return self.environ.get(key, default)

    def keys(self) -> KeysView[str]:
        return self.environ.keys()

    def __getitem__(self, key: str) -> Any:
        return self.environ[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self.environ[key] = value
        if key == "QUERY_STRING":
            self.query_string = value
        elif key.startswith("HTTP_"):
            self.headers[key.removeprefix("HTTP_")] = value
        for parsed in ("cookies", "params", "query"):
            vars(self).pop(parsed, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self.environ)

    def __len__(self) -> int:
        return len(self.environ)
