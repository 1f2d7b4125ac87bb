"""What the engines' modules have in common."""

import inspect
from types import FrameType
from typing import Any, Protocol


class Engine(Protocol):
    def forget_blocks(self) -> bool:
        """Takes new keys, and gives True, if all of the engine's ranks will do the same."""


class Callers:
    """The frames of this thread, from the innermost."""

    def __init__(self) -> None:
        self._frames: list[FrameType] = []
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            # Our own frames hold this object, and the cycle would keep the engine's alive.
            if not frame.f_globals.get("__name__", "").startswith("npukit_memcache."):
                self._frames.append(frame)

    def are_in(self, package: str) -> bool:
        return any(f.f_globals.get("__name__", "").startswith(package) for f in self._frames)

    def include(self, function: str) -> bool:
        return any(frame.f_code.co_name == function for frame in self._frames)

    def owner_of(self, method: str) -> Any:  # noqa: ANN401
        owners = (frame.f_locals.get("self") for frame in self._frames)
        return next((owner for owner in owners if hasattr(type(owner), method)), None)

    def variable(self, name: str) -> Any:  # noqa: ANN401
        return next((f.f_locals[name] for f in self._frames if name in f.f_locals), None)
