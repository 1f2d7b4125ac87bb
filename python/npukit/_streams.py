"""Makes a copy wait for the kernels that PyTorch has queued, which may use the same tensor."""

import sys
from collections.abc import Callable
from typing import Any

from npukit._torch import is_tensor


def note_queued_work(tensor: Any, waits: dict[object, Callable[[], None]]) -> None:  # noqa: ANN401
    """Adds what waits for the work on this thread's stream, once for each device."""
    if not is_tensor(tensor) or tensor.device in waits:
        return
    runtime = getattr(sys.modules["torch"], tensor.device.type)
    # Nothing runs during a graph capture, and to wait for a captured event would spoil it.
    if not runtime.is_current_stream_capturing():
        waits[tensor.device] = runtime.current_stream(tensor.device).record_event().synchronize


def wait_for(waits: dict[object, Callable[[], None]]) -> None:
    for wait in waits.values():
        wait()
