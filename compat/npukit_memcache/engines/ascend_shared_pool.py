"""vLLM-Ascend with `store_tp_size`, where any load or save that fails would end the engine."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

_WRITE_FAILED = -1

_log = logging.getLogger("npukit.memcache")


class TolerantIO:
    """Stands before the engine's MemcacheStoreLayoutIO. A session that fails does nothing more."""

    def __init__(self, io: Any) -> None:  # noqa: ANN401
        self._io = io

    def __getattr__(self, name: str) -> object:
        return getattr(self._io, name)

    @staticmethod
    def has_failed(session: object) -> bool:
        return hasattr(session, "npukit_failed")

    def begin(self, plans: Sequence[Any], *, writing: bool) -> object:
        empty = self._io.begin((), writing=writing)
        with self._failing([empty]):
            return self._io.begin(plans, writing=writing)
        if writing:
            self._give_back(plans)
        return empty

    def copy(self, session: Any, layers: object = None) -> None:  # noqa: ANN401
        if not self.has_failed(session):
            with self._failing([session]):
                self._io.copy(session, layers)

    def copy_save_layer(self, sessions: Sequence[Any], owners: object, send: object) -> None:
        sound = [session for session in sessions if not self.has_failed(session)]
        with self._failing(sound):
            self._io.copy_save_layer(sound, owners, send)

    def finish(self, session: Any) -> None:  # noqa: ANN401
        if not self.has_failed(session):
            with self._failing([session]):
                self._io.finish(session)
            return
        if session.writing:
            self._give_back(session.plans)
        self._io.abort(session)

    def _give_back(self, plans: Sequence[Any]) -> None:
        """The engine would leave their space allocated for ten minutes."""
        if plans:
            keys = [plan.key for plan in plans]
            self._io.backend.batch_write_finish(keys, [_WRITE_FAILED] * len(keys))

    @contextmanager
    def _failing(self, sessions: Sequence[Any]) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            for session in sessions:
                session.npukit_failed = True
                outcome = "are not saved" if session.writing else "are computed again"
                _log.warning("npukit: a request's blocks %s: %s", outcome, error)
