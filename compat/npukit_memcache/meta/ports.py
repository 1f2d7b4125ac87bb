"""What listens on the meta service's ports: a cluster's directory, or only a sign of life."""

import contextlib
import logging
import os
import socket
import time

import npukit
from npukit import _core
from npukit.directory import Directory

from npukit_memcache.cluster import may_use_network
from npukit_memcache.place import Place

_RESTART_SECONDS = 1.0

_log = logging.getLogger("npukit.memcache")


class Doorbell:
    """Accepts connections and closes them at once, for scripts that wait for the port."""

    def __init__(self, place: Place) -> None:
        address = place.addresses()[0]
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        try:
            self._socket = socket.create_server((address, place.port), family=family)
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise npukit.Error(f"cannot listen on {place}: {cause}") from None
        self._socket.setblocking(False)

    def fileno(self) -> int:
        return self._socket.fileno()

    def answer(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.accept()[0].close()

    def close(self) -> None:
        self._socket.close()


class KeptDirectory:
    """A directory that is started again if it dies. Agents then list their keys afresh."""

    def __init__(self, place: Place, tls: npukit.TlsFiles | None) -> None:
        has_password = bool(os.environ.get("NPUKIT_CLUSTER_PASSWORD"))
        if not (place.is_loopback() or has_password or tls or may_use_network()):
            raise npukit.InvalidArgumentError(
                f"{place} is beyond loopback, and no secret is set. {_core.HOW_TO_SHARE}"
            )
        self._place = place
        self._tls = tls
        self._last_problem = ""
        directory = self._start()
        self._directory: Directory | None = directory
        if directory.password is None and not (tls or place.is_loopback()):
            _log.warning(
                "npukit: the directory at %s is open to its network, since NPUKIT_INSECURE is set. "
                "Set NPUKIT_SECRET_FILE on every host instead",
                place,
            )

    def _start(self) -> Directory:
        self._next_start = time.monotonic() + _RESTART_SECONDS
        return Directory(self._place.host, self._place.port, tls=self._tls)

    def tend(self) -> None:
        if self._directory is not None:
            try:
                status = self._directory.wait(0)
            except npukit.TimedOutError:
                return
            _log.warning("npukit: the directory ended with status %d, and is restarted", status)
            self._directory = None
        if time.monotonic() < self._next_start:
            return
        try:
            self._directory, self._last_problem = self._start(), ""
        except npukit.Error as error:
            if str(error) != self._last_problem:
                _log.warning("npukit: still trying to restart the directory: %s", error)
            self._last_problem = str(error)

    def close(self) -> None:
        if self._directory is not None:
            self._directory.stop()
