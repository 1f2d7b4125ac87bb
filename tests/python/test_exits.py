"""Ctrl-C in a call that waits, and the interpreter's exit under a daemon thread."""

import signal
import subprocess
import sys
import time

import npukit
import pytest
from support.processes import freeze, thaw

BUSY_WRITER = """
import npukit
store, keys = npukit.Store(), [str(number) for number in range(5000)]
print(flush=True)
while True:
    store.put_batch(keys, [b"x"] * len(keys))
    store.remove_batch(keys)
"""


@pytest.fixture
def stopped_writer(cluster):
    """It holds the pool's writer lock."""
    with npukit.Store(size="8M", timeout=0.05) as store:
        writer = cluster.process([sys.executable, "-c", BUSY_WRITER])
        writer.popen.stdout.readline()
        while True:
            freeze(writer.pid)
            try:
                store.remove("absent")
            except npukit.TimedOutError:
                break
            thaw(writer.pid)
            time.sleep(0.003)
        yield writer
        writer.kill()


def waiting_in(cluster, call, setup=""):
    program = f"""
import npukit, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
store = npukit.Store(timeout=3600)
{setup}
threading.Timer(0.2, lambda: print(flush=True)).start()
{call}
"""
    waiter = cluster.process([sys.executable, "-c", program])
    assert waiter.popen.stdout.readline() == b"\n"
    return waiter


@pytest.mark.parametrize(
    "call",
    [
        "store.put('key', b'value')",
        "store.put_batch([f'new{n}' for n in range(10_000)], [b''] * 10_000)",
        "store.put_batch_async(['key'], [b'value']).result()",
        "store.writer(['key'], 5)",
        "store.remove('key')",
        "store.clear()",
    ],
)
def test_ctrl_c_ends_a_program_that_waits_for_a_stopped_writer(cluster, stopped_writer, call):
    waiter = waiting_in(cluster, call)
    waiter.popen.send_signal(signal.SIGINT)
    assert waiter.popen.wait(30) == -signal.SIGINT
    assert waiter.log.endswith("KeyboardInterrupt\n")


def test_a_handler_that_raises_nothing_lets_the_call_go_on(cluster, stopped_writer):
    handler = "signal.signal(signal.SIGUSR1, lambda *_: print(store.get('absent'), flush=True))"
    waiter = waiting_in(cluster, "store.put('key', b'value'); print(store.get('key'))", handler)
    waiter.popen.send_signal(signal.SIGUSR1)
    assert waiter.popen.stdout.readline() == b"None\n"
    stopped_writer.kill()
    assert waiter.popen.stdout.readline() == b"b'value'\n" and waiter.popen.wait(30) == 0


# Each call runs Python code from within the library. That code lets go of the GIL until the
# interpreter is shutting down, which is when Python ends a daemon thread.
AT_EXIT = """
import sys, threading, time, npukit, npukit.futures, npukit.parts, npukit.records

inside = threading.Event()

def linger(*arguments, **options):
    inside.set()
    while True:
        time.sleep(0.001)

class Slow:
    __dlpack__ = __iter__ = linger

class Number:
    __index__ = linger

class LastToGo:
    def __del__(self, sleep=time.sleep):
        sleep(0.05)

sys.last_to_go = LastToGo()
npukit.futures.submit = npukit.parts.Writer = npukit.records.PoolStats = linger
store = npukit.Store()
threading.Thread(target=lambda: eval(sys.argv[1]), daemon=True).start()
inside.wait()
"""


@pytest.mark.parametrize(
    "call",
    [
        "store.put_batch_async(['key'], [bytearray(5)])",
        "store.get_into_batch_async(['key'], [bytearray(5)])",
        "store.put_batch(['a', 'b'], [bytearray(5), Slow()])",
        "store.put_batch(['a' * 9], Slow())",
        "store.put_batch(['a', 'b'], [bytearray(5), (Number(), 1)])",
        "store.writer(['key'], 5)",
        "store.stats()",
    ],
)
def test_a_daemon_thread_in_a_call_does_not_crash_the_exit(store, call):
    # Development mode aborts when memory is freed without the GIL.
    done = subprocess.run([sys.executable, "-X", "dev", "-c", AT_EXIT, call], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
