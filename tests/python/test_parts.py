import asyncio
import os

import npukit
import numpy as np
import pytest

KEYS = ["a", "b", "c"]
BLOCKS = np.random.default_rng(1).integers(0, 256, (3, 5, 1000), dtype=np.uint8)  # block, layer


def save(store, keys=KEYS):
    with store.writer(keys, 5000) as writer:
        for layer in range(5):
            writer.write(BLOCKS[:, layer])


def test_layers_written_one_way_are_read_another(store):
    with store.writer(KEYS, [5000] * 3) as writer:
        writer.write(BLOCKS[:, 4], offset=4000)
        writer.write_async(BLOCKS[:, 0], offset=0)
        writer.write_async([[block[1], block[2]] for block in BLOCKS])
        writer.write(BLOCKS[:, 3])
        assert store.keys() == []
    assert store.get_batch(KEYS) == [block.tobytes() for block in BLOCKS]

    out = np.zeros_like(BLOCKS)
    with store.reader([*KEYS, "absent"]) as reader:
        assert reader.found == [True] * 3 + [False] and reader.sizes == [5000] * 3 + [None]
        store.clear()
        layers = [reader.read_async([*out[:, layer], None]) for layer in range(5)]
    assert [layer.result(0) for layer in layers] == [reader.found] * 5
    assert (out == BLOCKS).all()
    assert store.stats().free_bytes == store.stats().capacity_bytes
    with pytest.raises(npukit.ClosedError):
        reader.read([*out[:, 0], None])


@pytest.mark.parametrize("second", [b"later", b"of another size"])
def test_a_key_that_is_listed_twice_keeps_its_first_value(store, second):
    with store.writer(["key", "other", "key"], [5, 1, len(second)]) as writer:
        assert writer.wanted == [True, True, False]
        writer.write([b"first", b"o", second])
    assert store.get_batch(["key", "other"]) == [b"first", b"o"]


def test_an_exception_discards_a_writer(store):
    with pytest.raises(KeyboardInterrupt), store.writer(KEYS, "1K") as writer:
        writer.write_async([bytes(1024)] * 3)
        raise KeyboardInterrupt
    assert store.keys() == [] and store.stats().free_bytes == store.stats().capacity_bytes


def test_a_commit_stores_what_is_whole_and_names_the_rest(store):
    store.put("stored", b"first")
    writer = store.writer(["whole", "short", "stored", "huge"], [4, 5, 4, 9 << 20])
    assert writer.wanted == [True, True, False, False]
    assert writer.write([b"1234", b"1234", None, None]) == writer.wanted
    with pytest.raises(npukit.InvalidArgumentError, match="1 bytes at offset 4") as raised:
        writer.commit()
    whole, _, stored, huge = raised.value.results
    assert whole is stored is True and isinstance(huge, npukit.NoSpaceError)
    assert store.get_batch(["whole", "short", "stored"]) == [b"1234", None, b"first"]


def test_a_part_beyond_the_value_is_refused(store):
    save(store)
    with store.reader(["a"]) as reader, pytest.raises(npukit.SizeMismatchError, match="4999"):
        reader.read([bytearray(2)], offset=4999)
    with pytest.raises(npukit.InvalidArgumentError, match="3 keys but 2 sizes"):
        store.writer(KEYS, [1, 2])


def test_futures_can_be_polled_and_awaited(store):
    async def round_trip():
        await store.put_batch_async(KEYS, BLOCKS)
        out = np.zeros_like(BLOCKS)
        loading = store.get_into_batch_async(["a", "absent", "c"], out)
        assert await loading == [True, False, True] and loading.done()
        return out

    assert (asyncio.run(round_trip())[::2] == BLOCKS[::2]).all()
    failed = store.put_batch_async(["huge"], [bytes(9 << 20)])
    assert isinstance(failed.exception(), npukit.NoSpaceError)


def test_a_future_holds_its_arguments_and_its_store(store):
    client, keys, values = npukit.Store(), list(KEYS), [bytes(block) for block in BLOCKS]
    futures = [client.put_batch_async(keys, values) for _ in range(50)]
    keys.clear(), values.clear(), client.close()
    assert [future.result() for future in futures] == [None] * 50
    assert store.get("c") == BLOCKS[2].tobytes() and store.stats().clients == 1


def test_a_forked_child_has_futures_but_not_its_parents_writer(store):
    store.put_batch_async(["warm"], [b"x"]).result()
    with store.writer(["key"], 6) as writer:
        child = os.fork()
        if child == 0:
            try:
                store.put_batch_async(["child"], [b"x"]).result(30)
                writer.write([b"child!"])
            except npukit.ClosedError:
                writer.discard()
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        writer.write([b"parent"])
    assert store.get_batch(["key", "child"]) == [b"parent", b"x"]


def test_a_forked_child_does_not_wait_for_its_parents_parts(python):
    python("""
import os, signal, sys, threading, npukit, npukit.futures
store, gate, out = npukit.Store(size="8M"), threading.Event(), bytearray(3)
store.put("old", b"old")
for lane in ("save", "load"):
    npukit.futures.submit(lane, gate.wait)
with store.writer(["new"], 3) as writer, store.reader(["old"]) as reader:
    writer.write_async([b"new"])
    reader.read_async([out])
    if (child := os.fork()) == 0:
        signal.alarm(20)
        sys.exit()
    gate.set()
assert os.waitpid(child, 0)[1] == 0 and store.get("new") == b"new" and out == b"old"
""")
