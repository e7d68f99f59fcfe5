"""Bottle's responses, for a function that does not bring Bottle."""

import calendar
import email.utils
import http.client
import http.cookies
from collections.abc import Iterator, Mapping
from datetime import date, datetime, timedelta
from typing import Any, NoReturn

from fnfleet_fields import HeaderDict, Pairs, sign_cookie
from fnfleet_request import parameter

HTML = "text/html; charset=UTF-8"
# Browsers drop a cookie of over 4,096 bytes with its attributes, and say nothing.
MAX_COOKIE = 3800


def http_date(value: Any) -> str:
    """Formats a date, a time or a number of seconds for a header. A time with no zone is in UTC."""
    if isinstance(value, str):
        return value
    if isinstance(value, date):
        value = value.utctimetuple() if isinstance(value, datetime) else value.timetuple()
    return email.utils.formatdate(calendar.timegm(value) if isinstance(value, tuple) else value, usegmt=True)


def cookie_attribute(option: str, value: Any) -> tuple[str, Any]:
    """Translates an option of set_cookie for SimpleCookie."""
    match option.replace("_", ""):
        case "maxage":
            return "max-age", int(value.total_seconds()) if isinstance(value, timedelta) else value
        case "expires":
            return option, http_date(value)
        case "samesite":
            if (value := (value or "none").lower()) not in ("lax", "strict", "none"):
                raise ValueError(f'a cookie\'s samesite is "{value}"; use lax, strict or none')
            return "samesite", value
        case _:
            return option, value


class HTTPResponse(Exception):
    """A response, which a handler returns or raises. It is also a dictionary of its headers."""

    default_status = 200

    def __init__(
        self,
        body: Any = "",
        status: int | str | None = None,
        headers: Mapping[str, Any] | Pairs | None = None,
        **more_headers: Any,
    ) -> None:
        self.body = body
        self.status = status or self.default_status
        self.headers = HeaderDict(headers or (), **more_headers)
        self._cookies: dict[str, str] = {}

    @property
    def status(self) -> Any:
        return self.status_line

    @status.setter
    def status(self, status: int | str) -> None:
        code, _, reason = (f"{status:d}" if isinstance(status, int) else status).strip().partition(" ")
        self.status_code = int(code)
        self.status_line = f"{code} {reason or http.client.responses.get(self.status_code, 'Unknown')}"

    @property
    def headerlist(self) -> list[tuple[str, str]]:
        default = [] if "Content-Type" in self.headers else [("Content-Type", HTML)]
        return self.headers.allitems() + default + [("Set-Cookie", cookie) for cookie in self._cookies.values()]

    def iter_headers(self) -> list[tuple[str, str]]:
        return self.headerlist

    def get_header(self, name: str, default: Any = None) -> Any:
        return self.headers.get(name, default)

    def set_header(self, name: str, value: Any) -> None:
        self.headers[name] = value

    def add_header(self, name: str, value: Any) -> None:
        self.headers.append(name, value)

    __setitem__ = set_header

    def __getitem__(self, name: str) -> Any:
        return self.headers[name]

    def __delitem__(self, name: str) -> None:
        del self.headers[name]

    def __contains__(self, name: str) -> bool:
        return name in self.headers

    def __iter__(self) -> Iterator[Any]:
        return iter(self.body)

    @property
    def content_type(self) -> str:
        return str(self.headers.get("Content-Type", ""))

    @content_type.setter
    def content_type(self, value: str) -> None:
        self.headers["Content-Type"] = value

    @property
    def content_length(self) -> int:
        return int(self.headers.get("Content-Length", -1))

    @content_length.setter
    def content_length(self, value: int) -> None:
        self.headers["Content-Length"] = value

    @property
    def expires(self) -> Any:
        return self.headers.get("Expires", "", type=email.utils.parsedate_to_datetime)

    @expires.setter
    def expires(self, value: Any) -> None:
        self.headers["Expires"] = http_date(value)

    @property
    def charset(self) -> str:
        return parameter(self.content_type, "charset") or "UTF-8"

    def set_cookie(self, name: str, value: Any, secret: Any = None, digestmod: Any = "sha256", **options: Any) -> None:
        if secret:
            value = sign_cookie(name, value, secret, digestmod)
        if not isinstance(value, str):
            raise TypeError(f'the cookie "{name}" must be text, or be signed with a secret')
        if len(name) + len(value) > MAX_COOKIE:
            raise ValueError(f'the cookie "{name}" is over {MAX_COOKIE} characters')
        cookie = http.cookies.SimpleCookie({name: value})[name]
        cookie.update(dict(cookie_attribute(*option) for option in options.items()))
        self._cookies[name] = cookie.OutputString()

    def delete_cookie(self, key: str, **options: Any) -> None:
        self.set_cookie(key, "", **(options | {"max_age": -1, "expires": 0}))

    def copy(self, cls: "type[HTTPResponse] | None" = None) -> "HTTPResponse":
        """Returns a response with the same status, headers and cookies, and no body."""
        other = (cls or HTTPResponse)(status=self.status)
        other.headers, other._cookies = HeaderDict(self.headers.allitems()), dict(self._cookies)
        return other

    def close(self) -> None:
        if hasattr(self.body, "close"):
            self.body.close()


class HTTPError(HTTPResponse):
    """An error response, whose status comes first."""

    default_status = 500

    def __init__(
        self,
        status: int | str | None = None,
        body: Any = None,
        exception: BaseException | None = None,
        traceback: str | None = None,
        **more_headers: Any,
    ) -> None:
        super().__init__(body, status, **more_headers)
        self.exception = exception
        self.traceback = traceback


def abort(code: int = 500, text: str = "Unknown Error.") -> NoReturn:
    raise HTTPError(code, text)
