"""Turning what a handler returns or raises into the bytes of a response."""

import dataclasses
import enum
import http.client
import json
import math
import os
import re
import sys
import traceback
import uuid
from collections.abc import Iterable, Mapping, Set
from datetime import date, time
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Any

from fnfleet_fields import RefusalError
from fnfleet_response import HTML, HTTPResponse

JSON = "application/json"
PLAIN_TEXT = "text/plain; charset=utf-8"
INTERNAL_ERROR = "Internal server error"
HEADER_LINE = re.compile(r"[\w!#$%&'*+.^`|~-]+: [^\x00-\x08\x0a-\x1f\x7f]*", re.ASCII)
FRAMING_HEADERS = {"Connection", "Content-Length", "Transfer-Encoding"}
RUNTIME_FOLDER = Path(__file__).parent


def plain(value: Any) -> Any:
    """Returns what stands in JSON for a value of a type that JSON lacks."""
    match value:
        case date() | time():
            return value.isoformat()
        case uuid.UUID() | Decimal() | PurePath():
            return str(value)
        case enum.Enum():
            return value.value
        case Mapping():
            return dict(value)
        case Set():
            return list(value)
        case _ if dataclasses.is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        case _ if hasattr(value, "model_dump"):  # Pydantic
            return value.model_dump(mode="json")
        case _ if hasattr(value, "tolist"):  # NumPy
            return value.tolist()
        case _:
            raise TypeError(f"a value of the type {type(value).__name__} cannot be sent as JSON")


def all_plain(value: Any) -> Any:
    """The json module asks what to do with a value that it does not know, but not with such a key, nor with NaN."""
    match value:
        case float() if not math.isfinite(value):
            return None  # as in JavaScript
        case str() | int() | float() | None:
            return value
        case dict():
            return {plain_key(key): all_plain(each) for key, each in value.items()}
        case list() | tuple():
            return [all_plain(each) for each in value]
        case _:
            return all_plain(plain(value))


def plain_key(key: Any) -> Any:
    return json.dumps(key) if isinstance(key, float) else all_plain(key)


ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=plain)


def to_json(value: object) -> bytes:
    try:
        text = ENCODER.encode(value)
    except (TypeError, ValueError):
        text = ENCODER.encode(all_plain(value))
    return text.encode(errors="backslashreplace")


def is_response(value: object) -> bool:
    """Recognises Bottle's own responses as well as the runtime's."""
    return hasattr(type(value), "headerlist") and hasattr(value, "status_code")


def read_file(file: Any) -> Any:
    try:
        return file.read()
    finally:
        if hasattr(file, "close"):
            file.close()


def to_body(value: Any, response: HTTPResponse) -> tuple[bytes, str]:
    """Returns the bytes for a handler's result, and their type unless the handler names another."""
    match value:
        case None:
            return b"", HTML
        case str():
            return value.encode(response.charset, "surrogateescape"), HTML
        case bytes() | bytearray() | memoryview():
            return bytes(value), "application/octet-stream"
        case dict() | Mapping() | Set():
            return to_json(value), JSON
        case _ if is_response(value):
            return take_response(response, value)
        case _ if hasattr(value, "read"):
            return to_body(read_file(value), response)
        case Iterable() if not hasattr(value, "model_dump") and not hasattr(value, "tolist"):
            return join_items(list(value), isinstance(value, list | tuple), response)
        case _:
            return to_json(value), JSON


def join_items(items: list[Any], is_sequence: bool, response: HTTPResponse) -> tuple[bytes, str]:
    """Joins pieces of text or bytes. Other items make a JSON array."""
    pieces = items if is_sequence else [item for item in items if item is not None]
    if pieces and is_response(pieces[0]):
        return take_response(response, pieces[0])
    if all(isinstance(piece, str) for piece in pieces):
        # A list of strings is data, unless the handler has named a type for it or was written for Kyma.
        named = response.content_type != "" and "json" not in response.content_type.lower()
        if not is_sequence or named or (pieces and os.environ.get("FUNC_JOIN_LISTS") == "true"):
            return to_body("".join(pieces), response)
    elif all(isinstance(piece, str | bytes) for piece in pieces):
        return b"".join(to_body(piece, response)[0] for piece in pieces), to_body(pieces[0], response)[1]
    return to_json(items), JSON


def take_head(response: HTTPResponse, other: Any) -> None:
    """Gives response the headers and the cookies of another."""
    # Only headerlist has the cookies, but it also has a default type and, in Bottle, re-encoded values.
    for name in other.headers:
        if name != "Set-Cookie":
            response.headers.dict[name] = list(other.headers.getall(name))
    for name, value in other.headerlist:
        if name == "Set-Cookie":
            response.add_header(name, value if isinstance(other, HTTPResponse) else value.encode("latin1"))


def take_response(response: HTTPResponse, other: Any) -> tuple[bytes, str]:
    response.status = other.status_code
    take_head(response, other)
    if not hasattr(other, "exception") or not isinstance(other.body, str | None):
        return to_body(other.body, response)
    # An HTTPError's message often quotes the caller, so it is not sent as HTML. As in Kyma, that of a 500 is not sent.
    if other.status_code == 500:
        print(other.body or other.status_line, file=sys.stderr)
        return INTERNAL_ERROR.encode(), PLAIN_TEXT
    return to_body(other.body, response)[0], PLAIN_TEXT


def serialize(response: HTTPResponse, result: Any, method: str) -> bytes:
    """Returns the whole answer for a handler's result. response has what the handler set through its event."""
    match result:
        case tuple((value, int(status))):
            result, response.status = value, status
        case _ if "content-type" in getattr(result, "headers", ()):
            # An answer of an HTTP client, such as the library "requests", passes through with its type.
            response.content_type = result.headers["content-type"]
    body, content_type = to_body(result, response)
    status, headers = response.status_code, response.headers.dict
    if not 200 <= status <= 999:
        raise ValueError(f"{status} is not the status of a final response")
    # A handler that answers HEAD itself has no body to measure.
    length = response.content_length if method == "HEAD" and not body and "Content-Length" in headers else len(body)
    if status in (204, 304):
        headers.pop("Content-Type", None)
        body, lines = b"", []
    else:
        headers.setdefault("Content-Type", [content_type])
        lines = [f"Content-Length: {length}"]
    lines += [f"{name}: {value}" for name in headers if name not in FRAMING_HEADERS for value in headers[name]]
    for line in lines:
        if not HEADER_LINE.fullmatch(line):
            raise ValueError(f"{line!r} is not a valid header")
    head = "\r\n".join([f"HTTP/1.1 {status} {http.client.responses.get(status, 'Unknown')}", *lines, "", ""])
    return head.encode(errors="surrogateescape") + (b"" if method == "HEAD" else body)


def failure(error: BaseException) -> HTTPResponse:
    """Returns the answer to an exception, and prints its stack from the first frame that is not the runtime's."""
    if isinstance(error, RefusalError):
        return HTTPResponse(" ".join(str(error).splitlines()), error.status, content_type=PLAIN_TEXT)
    frames = error.__traceback__
    while frames and frames.tb_next and Path(frames.tb_frame.f_code.co_filename).parent == RUNTIME_FOLDER:
        frames = frames.tb_next
    sys.stderr.write("".join(traceback.format_exception(type(error), error, frames)))
    return HTTPResponse(INTERNAL_ERROR, 500, content_type=PLAIN_TEXT)
