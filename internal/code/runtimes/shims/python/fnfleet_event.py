"""A handler's first argument: the request's data, CloudEvents in and out, and a tracer."""

import base64
import contextlib
import json
import os
import re
import types
import urllib.request
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Self

from fnfleet_fields import HeaderDict, RefusalError
from fnfleet_request import Request, parameter
from fnfleet_response import HTTPResponse
from fnfleet_result import JSON, to_json

STRUCTURED_EVENT = "application/cloudevents+json"


class Span(contextlib.ContextDecorator):
    """An OpenTelemetry span that records nothing, and has the ids of the request's trace."""

    def __init__(self, traceparent: str) -> None:
        self._traceparent = traceparent

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        return None

    def is_recording(self) -> bool:
        return False

    def get_span_context(self) -> types.SimpleNamespace:
        ids = re.match(r"\w\w-([\da-f]{32})-([\da-f]{16})-", self._traceparent)
        trace_id, span_id = (int(digits, 16) for digits in (ids.groups() if ids else "00"))
        return types.SimpleNamespace(trace_id=trace_id, span_id=span_id, is_valid=bool(trace_id and span_id))

    def end(self, *_: object, **__: object) -> None:
        return None

    add_event = add_link = record_exception = set_attribute = set_attributes = set_status = update_name = end


class Tracer:
    def __init__(self, request: Request) -> None:
        self._request = request

    def start_span(self, *_: object, **__: object) -> Span:
        return Span(self._request.get_header("Traceparent", ""))

    start_as_current_span = start_span


def now() -> str:
    return datetime.now(UTC).isoformat()


def parse_data(request: Request) -> Any:
    if request.media_type == JSON:
        return request.json
    if request.media_type.startswith("text/"):
        return request.content.decode(parameter(request.content_type, "charset") or "utf-8", errors="replace")
    return request.content


def parse_event_data(data: Any, content_type: str) -> Any:
    """Parses the bytes of a CloudEvent's data if they are JSON, unless their type says that they are something else."""
    # The form type says nothing about the data, as curl sends it by default.
    if isinstance(data, bytes) and re.match(r"$|.*(json|x-www-form-urlencoded)\b", content_type):
        with contextlib.suppress(ValueError):
            return json.loads(data)
    return data


def event_fields(request: Request) -> dict[str, Any]:
    """Returns the event's data and, for a CloudEvent, its attributes."""
    if request.media_type == STRUCTURED_EVENT:
        attributes = json.loads(request.content)
        if not isinstance(attributes, dict) or not {"type", "source"} <= attributes.keys():
            raise RefusalError(400, "a CloudEvent needs a type and a source")
        data = attributes.pop("data", None)
        if "data_base64" in attributes:
            data = parse_event_data(
                base64.b64decode(attributes.pop("data_base64")), attributes.get("datacontenttype") or ""
            )
        return {"ce-time": now(), **{f"ce-{name}": value for name, value in attributes.items()}, "data": data}
    if "Ce-Type" in request.headers and "Ce-Source" in request.headers:
        return {
            "ce-time": now(),
            "ce-datacontenttype": request.get_header("Content-Type"),
            **{name.lower(): value for name, value in request.headers.items() if name.startswith("Ce-")},
            "data": parse_event_data(parse_data(request), request.media_type) if request.content else None,
        }
    return {"data": parse_data(request)} if request.content or request.media_type == JSON else {}


def data_members(data: object) -> dict[str, Any]:
    """Returns the members that carry data in a structured CloudEvent."""
    if isinstance(data, bytes):
        return {"datacontenttype": "application/octet-stream", "data_base64": base64.b64encode(data).decode()}
    return {"datacontenttype": "text/plain" if isinstance(data, str) else JSON, "data": data}


class PublisherAnswer:
    """What the event publisher answered to a success, with the members that the library "requests" gives it."""

    ok = True

    def __init__(self, answer: Any) -> None:
        self.status_code: int = answer.status
        self.reason: str = answer.reason
        self.headers = HeaderDict(answer.getheaders())
        self.content: bytes = answer.read()
        self.text = self.content.decode(errors="replace")

    def json(self) -> Any:
        return json.loads(self.content)

    def raise_for_status(self) -> None:
        return None  # a failure has been raised already


class Event(dict[str, Any]):
    """A handler's first argument. The names of its members are Kyma's."""

    def __init__(self, request: Request, response: HTTPResponse) -> None:
        try:
            super().__init__(event_fields(request), extensions={"request": request})
        except (LookupError, TypeError, ValueError) as error:
            raise request.unreadable(error) from error
        self.req = request
        self._response = response

    @property
    def data(self) -> Any:
        return self.get("data")

    @property
    def tracer(self) -> Tracer:
        return Tracer(self.req)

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
        self.publishCloudEvent(
            {**required, "time": now(), **data_members(data), **(optionalCloudEventAttributes or {})}
        )

    def publishCloudEvent(self, data: object) -> PublisherAnswer:
        address = os.environ.get("PUBLISHER_PROXY_ADDRESS")
        if not address:
            raise RuntimeError("cannot emit a CloudEvent: PUBLISHER_PROXY_ADDRESS is not set")
        try:
            body = to_json(data)
        except TypeError:  # Kyma sends any value that JSON lacks as text
            body = to_json(json.loads(json.dumps(data, default=str)))
        post = urllib.request.Request(address, body, {"Content-Type": STRUCTURED_EVENT})
        with urllib.request.urlopen(post) as answer:
            return PublisherAnswer(answer)
