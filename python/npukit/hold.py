"""Reserving device memory.

>>> with Hold("8M", runtime="host") as hold:
...     hold.devices[0].held_bytes
8388608
"""

import operator
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from npukit import _hold
from npukit.errors import InvalidArgumentError

__all__ = ["DeviceHold", "Hold", "HoldListing", "ListedDevice", "list_holds", "release_hold"]

State = Literal["filling", "waiting", "held", "short", "failed", "released"]

_LONGEST_SECONDS = 100 * 365 * 86400


@dataclass(frozen=True)
class DeviceHold:
    device: int
    state: State
    requested_bytes: int
    held_bytes: int
    """Now, so 0 after a release."""
    free_bytes: int
    """The device's own figure, when the hold last asked for it."""
    total_bytes: int
    problem: str
    """Why the device is short or has failed."""


@dataclass(frozen=True)
class ListedDevice:
    device: int
    host_device: str
    """Its name outside the holder's ASCEND_RT_VISIBLE_DEVICES or CUDA_VISIBLE_DEVICES."""
    state: State
    requested_bytes: int
    held_bytes: int


@dataclass(frozen=True)
class HoldListing:
    id: str
    uid: int
    user: str
    pid: int
    started: int
    """Seconds since 1970."""
    runtime: str
    label: str
    devices: tuple[ListedDevice, ...]


class Hold:
    """Takes `size` ("28G", "90%" or bytes) on each device, or all that is free but `leave`.

    Like a file, it is acquired when it is made, and released by `release()`, by the end of a `with`
    block, or when it is collected. `wait`, or a `timeout` in seconds, takes memory as it comes
    free. A shortfall releases everything and raises OutOfMemoryError, unless `strict` is False:
    then see `complete`.

    `count` takes any that many of `devices` that have the memory, and holds none while it waits.
    """

    def __init__(
        self,
        size: int | str | None = None,
        *,
        leave: int | str | None = None,
        devices: int | str | Iterable[int] = "all",
        count: int | None = None,
        chunk: int | str = "512M",
        wait: bool = False,
        timeout: float | None = None,
        strict: bool = True,
        runtime: Literal["ascend", "cuda", "host"] | None = None,
        label: str = "",
    ) -> None:
        if (size is None) == (leave is None):
            raise InvalidArgumentError("give either size or leave")
        if count is not None and not 0 < operator.index(count) < 2**31:
            raise InvalidArgumentError(f"count must be a number of devices, not {count}")
        self._handle = _hold.start(
            size=None if size is None else _size_text(size),
            leave="" if leave is None else _size_text(leave),
            devices=_device_ids(devices),
            chunk=_size_text(chunk),
            wait=wait or timeout is not None,
            timeout_ms=None if timeout is None else _milliseconds(timeout),
            strict=strict,
            runtime=runtime or "",
            label=label,
            count=count or 0,
        )
        # It also runs at exit, while the vendor's runtime still works.
        self._finalizer = weakref.finalize(self, self._handle.release)
        try:
            self._handle.wait_until_settled()
            if strict:
                self._handle.check()
        except BaseException:
            self.release()
            raise

    def __enter__(self) -> "Hold":
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def release(self) -> None:
        """Frees everything. It may be called again, and from any thread."""
        self._finalizer.detach()
        self._handle.release()

    @property
    def id(self) -> str:
        return self._handle.id()

    @property
    def devices(self) -> list[DeviceHold]:
        return self._handle.devices()

    @property
    def complete(self) -> bool:
        """Whether every device got all that was asked."""
        return self._handle.is_complete()

    @property
    def released(self) -> bool:
        """Also true after `npukit hold release`."""
        return self._handle.is_released()


def list_holds() -> list[HoldListing]:
    """The live holds of all users, oldest first."""
    return _hold.list_holds()


def release_hold(hold_id: str, *, timeout: float = 30) -> None:
    """Asks one of the caller's holds, in any process, to release, and waits until it has."""
    _hold.release_hold(hold_id, _milliseconds(timeout))


def _size_text(size: int | str) -> str:
    return size if isinstance(size, str) else str(operator.index(size))


def _device_ids(devices: int | str | Iterable[int]) -> list[int]:
    if not isinstance(devices, str):
        ids = devices if isinstance(devices, Iterable) else [devices]
        devices = ",".join(str(operator.index(device)) for device in ids)
    return _hold.parse_devices(devices)


def _milliseconds(seconds: float) -> int:
    if not 0 <= seconds <= _LONGEST_SECONDS:
        raise InvalidArgumentError(f"the timeout must be between 0 and 100 years, not {seconds} s")
    return round(seconds * 1000)
