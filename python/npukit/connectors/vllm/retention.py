"""`retain_seconds` in a request's `kv_transfer_params`."""

import reprlib

from vllm.v1.request import Request

from npukit.connectors.vllm.handover import parameters

_MAX_SECONDS = 365 * 24 * 3600


def retain_seconds(request: Request) -> float | None:
    """Gives None if the request does not ask. Raises `ValueError` for a bad value."""
    seconds = parameters(request).get("retain_seconds")
    if seconds is None:
        return None
    if type(seconds) not in (int, float) or not 0 <= seconds <= _MAX_SECONDS:
        raise ValueError(
            f"retain_seconds must be a number from 0 to {_MAX_SECONDS}, not {reprlib.repr(seconds)}"
        )
    return float(seconds)
