"""MetaService. Workers on one host need none; it keeps their pool, and joins hosts together."""

import contextlib
import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack

import npukit

from npukit_memcache.config import MetaConfig, load_meta

_OK = 0
_ERROR = -1

_ROUND_SECONDS = 0.1

_log = logging.getLogger("npukit.memcache")


class MetaService:
    """MemCache's meta service. Failures are returned as -1, and their causes logged."""

    _config: MetaConfig | None = None

    @staticmethod
    def setup(config: MetaConfig) -> int:
        """Gives `main` its settings, in place of the file that MMC_META_CONFIG_PATH names."""
        if not isinstance(config, MetaConfig):
            raise TypeError(f"setup takes a MetaConfig, not {type(config).__name__}")
        try:
            MetaService._config = config.validated()
        except npukit.InvalidArgumentError as error:
            _log.error("npukit: setup failed: %s", error)
            return _ERROR
        return _OK

    @staticmethod
    def main() -> int:
        """Serves until SIGINT, SIGTERM or SIGHUP, and then gives 0."""
        # Workers import this module too, and have no use for the HTTP libraries.
        from npukit_memcache.meta.service import Service

        path = os.environ.get("MMC_META_CONFIG_PATH")
        try:
            config = MetaService._config or (load_meta(path) if path else MetaConfig())
            with _exit_signals() as received, ExitStack() as stack:
                service = Service(config, stack)
                while not received:
                    service.attend(_ROUND_SECONDS)
        except (npukit.Error, OSError) as error:
            _log.error("npukit: the meta service failed: %s", error)
            return _ERROR
        return _OK


@contextlib.contextmanager
def _exit_signals() -> Iterator[list[int]]:
    """Collects them. In another thread than the main one, Python gives us none."""
    received: list[int] = []
    watched = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Not under nohup.
        watched.append(signal.SIGHUP)
    with ExitStack() as stack:
        for number in watched if threading.current_thread() is threading.main_thread() else []:
            previous = signal.signal(number, lambda number, _: received.append(number))
            stack.callback(signal.signal, number, previous or signal.SIG_DFL)
        yield received
