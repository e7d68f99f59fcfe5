"""Finding a function's handler and importing it, or saying why that fails."""

import builtins
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import site
import sys
import time
import traceback
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fnfleet_bottle import GET_BOTTLE, real_bottle
from fnfleet_event import Event
from fnfleet_fields import RefusalError

PACKAGES = ".packages"
# The package that holds those of a function's modules whose names the runtime has taken.
OWN = "fnfleet_function"


@dataclass(frozen=True)
class Function:
    handler: Callable[[Event, dict[str, Any]], Any]
    context: Mapping[str, Any]
    max_body_bytes: int | None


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


def prefer_own_modules(root: Path, entry: Path) -> None:
    """Gives a function's code its own queue.py, say, although the runtime has imported the standard one already.

    Libraries, the runtime and queue.py itself still get the standard module.
    """
    names = {name.removesuffix(".py") for name in os.listdir(root)} & sys.modules.keys()
    taken = {name for name in names - {*sys.builtin_module_names} if find_script(name) not in (None, entry)}
    if not taken:
        return
    package = sys.modules[OWN] = types.ModuleType(OWN)
    package.__path__ = [str(root)]
    plain_import = builtins.__import__

    def own_first(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        top = name.partition(".")[0]
        if level == 0 and top in taken:
            importer = Path((globals or {}).get("__file__") or "")
            if root in importer.parents and root / PACKAGES not in importer.parents and importer != root / f"{top}.py":
                module = plain_import(f"{OWN}.{name}", globals, locals, fromlist)
                return module if fromlist else sys.modules[f"{OWN}.{top}"]
        return plain_import(name, globals, locals, fromlist, level)

    builtins.__import__ = own_first


def import_script(file: Path) -> types.ModuleType:
    parts = file.parent.parts if file.name == "__init__.py" else (*file.parent.parts, file.stem)
    if parts and parts[0] not in sys.modules and "." not in file.stem:
        return importlib.import_module(".".join(parts))
    # Another module already has the script's name, as for email.py.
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
    elif isinstance(error, ImportError) and error.name == "bottle" and not real_bottle():
        message = f"{message.removesuffix(' (unknown location)')}; {GET_BOTTLE}"
    places = [f"{Path(name).relative_to(root)}:{line}" for name, line in frames if Path(name).is_relative_to(root)]
    own = [place for place in places if not place.startswith(f"{PACKAGES}/")]
    return f"{own[-1] if own else file}: {type(error).__name__}: {message.replace(f'{root}/', '')}"


def find_handler(handler: str, root: Path) -> Any:
    file, name = find_entry(handler)
    prefer_own_modules(root, file)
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
    limit = os.environ.get("FUNC_MEMFILE_MAX")
    if limit and not limit.isdecimal():
        raise RefusalError(422, f'FUNC_MEMFILE_MAX is "{limit}", not a number of bytes')

    os.chdir(spec["dir"])
    root = Path.cwd()
    sys.path[:0] = [str(root), str(root / PACKAGES)]
    site.addsitedir(str(root / PACKAGES))
    context = {
        "function-name": name,
        "namespace": namespace,
        "runtime": runtime,
        "memory-limit": os.environ.get("FUNC_MEMORY_LIMIT"),
    }
    return Function(find_handler(spec.get("handler", ""), root), context, int(limit) if limit else None)
