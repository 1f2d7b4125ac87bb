import array
import ctypes
import mmap
import os
import pickle
import threading

import npukit
import numpy as np
import pytest


class Tensor:
    """Offers an array through DLPack alone, as a framework's tensor does."""

    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)


def test_single_calls(store):
    assert store.get("key") is None
    store.put("key", b"value")
    store.put("key", b"another value")
    store.put("empty", b"")
    assert (store.get("key"), store.get("empty")) == (b"value", b"")
    assert "key" in store and store.exists(b"key") and "other" not in store
    assert (store.size_of("key"), store.size_of("other")) == (5, None)
    assert (store.remove("key"), store.remove("key")) == (True, False)
    store.clear()
    assert store.keys() == [] and store.check() == []


def test_batch_calls(store):
    store.put_batch(["a", "b", "d"], [b"1", b"22", b"4" * 100_000])
    assert store.get_batch(iter("abcd")) == [b"1", b"22", None, b"4" * 100_000]
    assert store.exists_batch(list("abcd")) == [True, True, False, True]
    assert store.longest_prefix(list("abcd")) == 2
    outs = [bytearray(2), bytearray(b"kept")]
    assert store.get_into_batch(["b", "c"], outs) == [True, False]
    assert outs == [b"22", b"kept"]
    assert store.remove_batch(["a", "c"]) == [True, False]
    assert (store.stats().objects, store.stats().used_bytes) == (2, 100_002)


def test_a_failed_item_is_raised_and_the_others_are_done(store):
    with pytest.raises(npukit.NoSpaceError, match="larger than pool") as raised:
        store.put_batch(["a", "huge", "b"], [b"1", bytes(9 << 20), b"2"])
    assert [type(result) for result in raised.value.results] == [bool, npukit.NoSpaceError, bool]
    assert sorted(store.keys()) == ["a", "b"]


def test_any_key_is_listed_in_a_form_that_finds_it(store):
    store.put_batch(["模型/块", b"\xff\x00", "k" * 256], [b"1", b"2", b"3"])
    assert sorted(store.get_batch(store.keys())) == [b"1", b"2", b"3"]
    assert store.keys("模") == ["模型/块"]


CUBE = np.arange(4 * 5 * 6, dtype=np.float32).reshape(4, 5, 6)


@pytest.mark.parametrize("wrap", [lambda values: values, Tensor], ids=["buffer", "dlpack"])
@pytest.mark.parametrize(
    "pick",
    [
        lambda cube: cube,
        lambda cube: cube[:, 2],
        lambda cube: cube[1:, ::2, 1:4],
        lambda cube: cube[::-1],
        lambda cube: cube.T,
        lambda cube: cube[:, 0:0],
        lambda cube: cube[1, 2, 3, ...],
    ],
)
def test_arrays_of_any_layout_are_their_elements_in_order(store, wrap, pick):
    store.put("key", wrap(pick(CUBE)))
    assert store.get("key") == pick(CUBE).tobytes()
    target, expected = np.zeros_like(CUBE), np.zeros_like(CUBE)
    pick(expected)[...] = pick(CUBE)
    assert store.get_into("key", wrap(pick(target)))
    assert (target == expected).all()


def test_pieces_of_every_kind_are_gathered_and_scattered(store):
    raw = ctypes.create_string_buffer(b"raw", 3)
    dates = np.array([1, 2], dtype="datetime64[s]")
    pieces = [b"ab", array.array("H", [1]), (ctypes.addressof(raw), 3), dates]
    store.put("key", pieces)
    head, tail = mmap.mmap(-1, 5), np.zeros(18, np.uint8)
    assert store.get_into("key", (head, (np.uint64(tail.ctypes.data), np.int64(18))))
    assert head[:] + tail.tobytes() == b"ab\1\0raw" + dates.tobytes()


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda s: s.put(1, b""), TypeError, "str or bytes, not int"),
        (lambda s: s.put("k", "text"), TypeError, "not str"),
        (lambda s: s.put("k", [[b"nested"]]), TypeError, "flat list"),
        (lambda s: s.put("", b""), npukit.InvalidArgumentError, "1 to 256 bytes"),
        (lambda s: s.get("k" * 257), ValueError, "has 257"),
        (lambda s: s.put("k", (0, 5)), ValueError, "null address"),
        (lambda s: s.put("k", (4096, -5)), ValueError, "-5 cannot be"),
        (lambda s: s.put("k", np.array([None])), ValueError, "Python objects"),
        (lambda s: s.put("k", np.broadcast_to(1, (1 << 23,))), ValueError, "contiguous"),
        (lambda s: s.put_batch(["a", "b"], [b""]), ValueError, "2 keys but 1 values"),
        (lambda s: s.exists_batch("abc"), TypeError, "must be a list"),
        (lambda s: s.get_into("key", b"12345"), ValueError, "read-only bytes"),
        (lambda s: s.get_into("key", bytearray(4)), npukit.SizeMismatchError, "has 5 bytes"),
        (lambda s: npukit.Store(size="lots"), ValueError, "'lots' is not a size"),
        (lambda s: npukit.Store(timeout=-1), ValueError, "timeout"),
        (lambda s: npukit.Store("../x"), ValueError, "'../x' cannot name a pool"),
        (lambda s: npukit.Store(s.pool + "x", create=False), npukit.NotFoundError, "no pool"),
        (lambda s: npukit.destroy_pool(), npukit.BusyError, "1 client"),
        (lambda s: npukit.create_pool(size=1), npukit.AlreadyExistsError, "exists"),
    ],
)
def test_mistakes_raise_and_name_their_cause(store, call, error, cause):
    store.put("key", b"value")
    with pytest.raises(error, match=cause):
        call(store)
    assert store.keys() == ["key"]


class Packed(ctypes.Structure):
    _pack_ = 1
    _layout_ = "ms"
    _fields_ = (("flag", ctypes.c_char), ("what", ctypes.py_object))


WITH_OBJECT = np.zeros(4, [("number", "i8"), ("what", "O"), ("more", "i8")])


@pytest.mark.parametrize(
    "pointers",
    [
        WITH_OBJECT,
        WITH_OBJECT[0],
        WITH_OBJECT[["number", "more"]],
        memoryview(WITH_OBJECT[["number", "more"]]),
        np.zeros(4, [("when", "M8[s]"), ("what", "O")]),
        np.zeros(4, [("a:b", "O")]),
        np.array(["x" * 100] * 4, np.dtypes.StringDType()),
        pickle.PickleBuffer(WITH_OBJECT[["number", "more"]]),
        (ctypes.py_object * 4)(),
        (ctypes.c_char_p * 4)(),
        (ctypes.POINTER(ctypes.c_int) * 4)(),
        memoryview(Packed()),
    ],
    ids=lambda value: type(value).__name__,
)
def test_memory_that_holds_pointers_is_neither_put_nor_read_into(store, pointers):
    with pytest.raises(npukit.InvalidArgumentError, match="holds pointers"):
        store.put("key", pointers)
    with pytest.raises(npukit.InvalidArgumentError, match=r"holds pointers|read-only"):
        store.get_into("key", pointers)


def test_records_of_plain_fields_are_stored(store):
    records = np.array([(7, 1.5)] * 3, [("when", "M8[s]"), ("Odd", "f4")])
    store.put("key", records)
    assert store.get("key") == records.tobytes()


def test_a_view_is_read_only_and_pinned_while_anything_uses_it(store):
    assert store.view("key") is None
    store.put("key", CUBE)
    with store.view("key") as view:
        values = np.frombuffer(view, np.float32)
        assert len(view) == CUBE.nbytes and view.tobytes() == CUBE.tobytes()
        assert np.shares_memory(values, np.frombuffer(view.pieces[0], np.uint8))
    assert not values.flags.writeable
    with pytest.raises(npukit.ClosedError):
        memoryview(view)
    store.clear()
    store.put_batch(map(str, range(20)), [bytes(1 << 20)] * 20)
    assert (values == CUBE.ravel()).all() and store.stats().pinned_objects == 1
    del values
    assert store.stats().pinned_objects == 0


def test_a_view_of_a_scattered_value_has_several_pieces():
    with npukit.Store(size=3 * 64) as store:
        store.put_batch(list("abc"), [bytes(64)] * 3)
        store.remove_batch(["a", "c"])
        store.put("split", bytes(range(128)))
        view = store.view("split")
        assert [len(piece) for piece in view.pieces] == [64, 64]
        assert b"".join(view.pieces) == bytes(view) == bytes(range(128))


def test_closing_ends_the_pool_and_the_calls(pool):
    with npukit.Store(size="1M") as store:
        assert [listed.state for listed in npukit.list_pools() if listed.name == pool] == ["active"]
    assert store.closed and pool not in [listed.name for listed in npukit.list_pools()]
    store.close()
    with pytest.raises(npukit.ClosedError, match="closed"):
        store.get("key")


@pytest.mark.parametrize(
    "call", ["exists_batch(['key'])", "get_into_batch(['key'] * 150, [out] * 150)"]
)
def test_a_pool_goes_at_exit_even_with_a_daemon_thread_in_a_call(pool, python, call):
    program = f"""
import npukit, threading, time
store = npukit.Store(size="64M")
out = bytearray(32 << 20)
store.put("key", out)
def read():
    while True:
        store.{call}
threading.Thread(target=read, daemon=True).start()
time.sleep(0.05)
"""
    assert python(program).stderr == ""
    assert pool not in [listed.name for listed in npukit.list_pools()]


@pytest.mark.parametrize("in_a_thread", [False, True])
def test_a_pool_goes_with_a_forked_worker_that_never_closed_it(pool, python, in_a_thread):
    program = f"""
import multiprocessing, npukit, threading
def finish():
    if {in_a_thread}:
        threading.main_thread().join()
    store.put("key", b"value")
    print("stored", flush=True)
def work():
    global store
    store = npukit.Store(size="1M")
    threading.Thread(target=finish).start() if {in_a_thread} else finish()
worker = multiprocessing.get_context("fork").Process(target=work)
worker.start()
worker.join()
"""
    assert python(program).stdout == "stored\n"
    assert pool not in [listed.name for listed in npukit.list_pools()]


def test_a_store_may_be_closed_under_other_threads(store):
    store.put("key", bytes(2 << 20))
    started, outcomes = threading.Barrier(4), []

    def read():
        started.wait()
        try:
            while store.get("key") == bytes(2 << 20):
                pass
        except npukit.ClosedError:
            outcomes.append("closed")

    threads = [threading.Thread(target=read) for _ in range(3)]
    for thread in threads:
        thread.start()
    started.wait()
    store.close()
    for thread in threads:
        thread.join()
    assert outcomes == ["closed"] * 3


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_uses_the_store_but_not_its_parents_views(store):
    store.put("parent", b"1")
    view = store.view("parent")
    child = os.fork()
    if child == 0:
        try:
            view.tobytes()
        except npukit.ClosedError:
            store.put("child", store.get("parent"))
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert store.get("child") == view.tobytes() == b"1"
