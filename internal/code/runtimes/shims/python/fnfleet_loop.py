"""The one event loop of the process, on which every call of an async handler runs."""

import asyncio
import contextlib
import threading
import traceback
from typing import Any


class Loop:
    """Keeps running between calls, so that a handler's connections and background tasks outlive the call."""

    def __init__(self) -> None:
        # An import that calls get_event_loop(), to connect to a database say, gets the loop that the calls will have.
        self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        self.starting = threading.Lock()  # guards started
        self.started = False

    def adopt(self) -> None:
        """Takes the loop that the import has set for the main thread, if it has set another."""
        with contextlib.suppress(RuntimeError):  # there is none after asyncio.run()
            self.loop = asyncio.get_event_loop()

    def finish(self, result: Any) -> Any:
        """Returns the value of an awaitable, an iterator over an async generator's items, or any other result."""
        if not hasattr(type(result), "__await__") and not hasattr(type(result), "__aiter__"):
            return result
        self.start()
        value, error = asyncio.run_coroutine_threadsafe(outcome_of(result), self.loop).result()
        if error:
            raise error
        return value

    def start(self) -> None:
        """The loop starts only at the first async call, because a plain handler may want to run the loop itself."""
        with self.starting:
            if self.loop.is_closed():
                self.loop = asyncio.new_event_loop()
            if not self.started and not self.loop.is_running():
                threading.Thread(target=self.run).start()
            self.started = True

    def run(self) -> None:
        asyncio.set_event_loop(self.loop)
        while True:
            try:
                self.loop.run_forever()
            except (KeyboardInterrupt, SystemExit):  # from a task: asyncio lets these two out
                traceback.print_exc()


async def outcome_of(result: Any) -> tuple[Any, BaseException | None]:
    try:
        if hasattr(type(result), "__await__"):
            result = await result
        if hasattr(type(result), "__aiter__"):
            result = iter([item async for item in result])
    except BaseException as error:  # also sys.exit(), which must end only this call
        return None, error
    return result, None
