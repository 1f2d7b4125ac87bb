"""Closes a multiprocessing worker's stores when it ends.

A forked worker leaves through os._exit, which runs no exit handler. Its pool would then look as if
its last client had been killed, and keep its memory.
"""

import multiprocessing
import threading
from multiprocessing import util

from npukit._core import close_all_stores


def _working_threads() -> list[threading.Thread]:
    me = threading.current_thread()
    return [t for t in threading.enumerate() if t is not me and not t.daemon and t.is_alive()]


def _close_after_threads() -> None:
    while threads := _working_threads():
        threads[0].join()
    close_all_stores()


def _finish() -> None:
    # The worker waits for its threads only after this, and they may still need their stores.
    if _working_threads():
        threading.Thread(target=_close_after_threads).start()
    else:
        close_all_stores()


def _arm(_anchor: object = None) -> None:
    util.Finalize(None, _finish, exitpriority=-100)


def install() -> None:
    util.register_after_fork(_arm, _arm)
    if multiprocessing.parent_process() is not None:
        _arm()
