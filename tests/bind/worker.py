"""A process to bind. It runs each line of its input as Python, and answers with a line of JSON."""

import ctypes
import json
import mmap
import os
import sys
import threading
import time
from pathlib import Path

memory = []


def start(name, count=1, cpus=None):
    """Starts threads that name themselves, as the runtime's do."""
    named = threading.Semaphore(0)

    def body():
        Path("/proc/thread-self/comm").write_text(name)
        if cpus:
            os.sched_setaffinity(0, cpus)
        named.release()
        threading.Event().wait()

    for _ in range(count):
        threading.Thread(target=body, daemon=True).start()
        named.acquire()


def churn():
    """Keeps a chain of short threads going, each started by the one before."""
    time.sleep(0.001)
    threading.Thread(target=churn, daemon=True).start()


def allocate(mebibytes, kind="private"):
    """Touches new memory, and gives its address."""
    size = mebibytes << 20
    if kind == "sysv":
        libc = ctypes.CDLL(None)
        libc.shmat.restype = ctypes.c_void_p
        segment = libc.shmget(0, size, 0o600)
        address = libc.shmat(segment, None, 0)
        libc.shmctl(segment, 0, None)  # IPC_RMID: it goes with this process.
    else:
        flags = mmap.MAP_SHARED if kind == "shared" else mmap.MAP_PRIVATE
        memory.append(mmap.mmap(-1, size, flags=flags))
        memory[-1].madvise(mmap.MADV_DONTDUMP)  # Keeps it from merging with a neighbour.
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory[-1]))
    ctypes.memset(address, 1, size)
    return address


if __name__ == "__main__":
    threading.stack_size(256 << 10)
    for line in sys.stdin:
        print(json.dumps(eval(line), default=vars), flush=True)
