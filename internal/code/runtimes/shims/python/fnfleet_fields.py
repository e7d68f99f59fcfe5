"""What requests and responses share: Bottle's dictionaries of fields and headers, and signed cookies."""

import base64
import contextlib
import hmac
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any, Self

Pairs = Iterable[tuple[str, Any]]


class RefusalError(Exception):
    """A fault whose message is complete as it stands, and the status that answers it."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class MultiDict(MutableMapping[str, Any]):
    """A dictionary in which a key can have several values. Setting adds one, and getting gives the last."""

    def __init__(self, pairs: Mapping[str, Any] | Pairs = (), **more: Any) -> None:
        self.dict: dict[str, list[Any]] = {}
        for key, value in (*(pairs.items() if isinstance(pairs, Mapping) else pairs), *more.items()):
            self.append(key, value)

    def _stored_as(self, key: str) -> str:
        return key

    def __getitem__(self, key: str) -> Any:
        return self.dict[self._stored_as(key)][-1]

    def __setitem__(self, key: str, value: Any) -> None:
        self.append(key, value)

    def __delitem__(self, key: str) -> None:
        del self.dict[self._stored_as(key)]

    def __contains__(self, key: Any) -> bool:
        return self._stored_as(key) in self.dict

    def __iter__(self) -> Iterator[str]:
        return iter(self.dict)

    def __len__(self) -> int:
        return len(self.dict)

    def __repr__(self) -> str:
        return repr(dict(self))

    def append(self, key: str, value: Any) -> None:
        self.dict.setdefault(self._stored_as(key), []).append(value)

    def replace(self, key: str, value: Any) -> None:
        self.dict[self._stored_as(key)] = []
        self.append(key, value)

    def get(self, key: str, default: Any = None, index: int = -1, type: Callable[[Any], Any] | None = None) -> Any:
        with contextlib.suppress(Exception):  # type is the handler's, and may refuse a value in any way
            value = self.getall(key)[index]
            return type(value) if type else value
        return default

    def getall(self, key: str) -> list[Any]:
        return self.dict.get(self._stored_as(key), [])

    def allitems(self) -> list[tuple[str, Any]]:
        return [(key, value) for key, values in self.dict.items() for value in values]

    getone, getlist, iterallitems = get, getall, allitems
    iterkeys, itervalues, iteritems = Mapping.keys, Mapping.values, Mapping.items


class FormsDict(MultiDict):
    """Fields whose names are also attributes. Bottle's hold Latin-1 until they are decoded; these hold UTF-8 text."""

    # Parses the same fields from another encoding, where the bytes that they came from are known.
    _reparse: Callable[[str], Pairs] | None = None

    @classmethod
    def _parsed_by(cls, parse: Callable[[str], Pairs]) -> Self:
        fields = cls(parse("utf-8"))
        fields._reparse = parse
        return fields

    def __getattr__(self, key: str) -> Any:
        if key.startswith("__"):
            raise AttributeError(key)
        return self.get(key, "")

    def decode(self, encoding: str | None = None) -> "FormsDict":
        return FormsDict(self._reparse(encoding) if encoding and self._reparse else self.allitems())

    def getunicode(self, name: str, default: Any = None, encoding: str | None = None) -> Any:
        return (self.decode(encoding) if encoding else self).get(name, default)


class HeaderDict(MultiDict):
    """Headers as text. Names ignore case and take "_" for "-", and setting one replaces it."""

    def _stored_as(self, key: str) -> str:
        return key.title().replace("_", "-")

    def __setitem__(self, key: str, value: Any) -> None:
        self.replace(key, value)

    def append(self, key: str, value: Any) -> None:
        text = value.decode() if isinstance(value, bytes) else "" if value is None else str(value)
        self.dict.setdefault(self._stored_as(key), []).append(text)

    def keys(self) -> list[str]:  # type: ignore[override]
        return list(self)

    def raw(self, key: str, default: Any = None) -> Any:
        """Returns a value as WSGI has it, with a character for each byte."""
        return self[key].encode(errors="surrogateescape").decode("latin1") if key in self else default


def cookie_signature(payload: str, secret: str | bytes, digest: Any) -> str:
    key = secret.encode() if isinstance(secret, str) else secret
    return base64.b64encode(hmac.digest(key, payload.encode(errors="replace"), digest)).decode()


def sign_cookie(name: str, value: object, secret: str | bytes, digest: Any) -> str:
    """Returns a cookie in Bottle's format, so that those which browsers hold from Kyma stay valid."""
    payload = base64.b64encode(pickle.dumps([name, value], pickle.HIGHEST_PROTOCOL)).decode()
    return f"!{cookie_signature(payload, secret, digest)}?{payload}"


def open_cookie(name: str, signed: str, secret: str | bytes, digest: Any, default: Any) -> Any:
    """Undoes sign_cookie. Nothing is unpickled unless its signature is right."""
    signature, _, payload = signed.partition("?")
    if not signed.isascii() or not hmac.compare_digest(signature, f"!{cookie_signature(payload, secret, digest)}"):
        return default
    signed_name, value = pickle.loads(base64.b64decode(payload))
    return value if signed_name == name else default
