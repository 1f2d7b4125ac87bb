"""The exceptions that npukit raises. A miss is never one of them."""

from collections.abc import Sequence


class Error(Exception):
    """The base of them all."""

    results: Sequence[object] = ()
    """From a batch call: each item's result, or its exception. The items that could be done are."""


class InvalidArgumentError(Error, ValueError):
    """The call itself is wrong; repeating it cannot help."""


class NotFoundError(Error, LookupError):
    """There is no such pool."""


class AlreadyExistsError(Error):
    """The pool to create is there."""


class SizeMismatchError(Error, ValueError):
    """The buffers do not add up to the stored value."""


class NoSpaceError(Error):
    """The pool cannot make space for the value, or is at a limit on namespaces or retention."""


class OutOfMemoryError(Error, MemoryError):
    """The host, its cgroup or the device is short of memory."""


class BusyError(Error):
    """The pool has clients."""


class TimedOutError(Error, TimeoutError):
    """Another process did not let go in time."""


class PermissionDeniedError(Error, PermissionError):
    """The pool belongs to someone else."""


class IncompatibleError(Error):
    """The pool has another format version, or is in another IPC namespace."""


class CorruptError(Error):
    """The pool is damaged."""


class ClosedError(Error, ValueError):
    """The store was closed, the view released or the pool destroyed."""


class UnsupportedError(Error):
    """The runtime or the kernel lacks the feature."""


class DeviceError(Error):
    """An accelerator runtime failed to load, or one of its calls failed."""


class UnreachableError(Error, ConnectionError):
    """Another host, or the directory, did not answer or turned us away."""
