"""What `import bottle` gives a handler: the real Bottle if the function has it, and otherwise the runtime's classes."""

import importlib.machinery
import json
import sys
import types
from typing import Any, NoReturn

from fnfleet_fields import FormsDict, HeaderDict, MultiDict
from fnfleet_request import FileUpload, Request, parse_auth
from fnfleet_response import HTTPError, HTTPResponse, abort, http_date

GET_BOTTLE = "add bottle to requirements.txt"
# Importing the module html for this would add its table of every entity to the start of each process.
HTML_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&#039;"})


class Unbound:
    """A member that Kyma's handlers can import but not use. Here it works with the real Bottle."""

    def __init__(self, name: str) -> None:
        vars(self)["_message"] = f"bottle.{name} needs the real Bottle; {GET_BOTTLE}"

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else RuntimeError(self._message)

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise RuntimeError(self._message)

    __setattr__ = __call__


class BottleStandIn:
    """The last finder of modules, so that a real Bottle among the dependencies or in the image comes first."""

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self) if name == "bottle" else None  # type: ignore[arg-type]

    def create_module(self, _: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        own = (FileUpload, FormsDict, HeaderDict, HTTPError, HTTPResponse, MultiDict, abort, http_date, parse_auth)
        vars(module).update(
            {member.__name__: member for member in own},
            BaseRequest=Request,
            BaseResponse=HTTPResponse,
            Request=Request,
            Response=HTTPResponse,
            html_escape=lambda text: text.translate(HTML_ESCAPES),
            json_dumps=json.dumps,
            json_loads=json.loads,
            **{name: Unbound(name) for name in ("redirect", "request", "response", "static_file")},
        )


def real_bottle() -> Any:
    """Returns Bottle if the function has imported it. Importing it here would take longer than a first call does."""
    module = sys.modules.get("bottle")
    return module if module and "LocalRequest" in vars(module) else None


def bind_bottle(bottle: Any, request: Request, limit: int) -> Any:
    """Makes bottle.request this thread's request, as redirect and static_file need. Returns a fresh bottle.response."""
    bottle.BaseRequest.MEMFILE_MAX = limit
    bottle.request.bind({**request.environ, "wsgi.errors": sys.stderr, "bottle.request.cookies": request.cookies})
    bottle.response.bind()
    return bottle.response
