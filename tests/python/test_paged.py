"""PagedBuffer, and the calls that take its blocks."""

import array
import ctypes
import gc
import itertools
import random
import weakref

import numpy as np
import pytest
from npukit import InvalidArgumentError, PagedBuffer, SizeMismatchError

KEYS = ["a", "b", "c"]


def filled(*shapes, dtype=np.uint16):
    rng = np.random.default_rng(1)
    return [rng.integers(1, 250, shape).astype(dtype) for shape in shapes]


def value_of(layers, block):
    return b"".join(layer[block].tobytes() for layer in layers)


class Exported:
    """Lends an array through DLPack alone."""

    def __init__(self, inner):
        self.__dlpack__, self.__dlpack_device__ = inner.__dlpack__, inner.__dlpack_device__


@pytest.fixture
def layers():
    return filled((8, 2, 5), (8,), (8, 700))


@pytest.fixture
def empty(layers):
    return [np.zeros_like(layer) for layer in layers]


def test_a_value_is_that_block_of_each_layer_in_order(store, layers, empty):
    buffer = PagedBuffer(layers)
    assert (buffer.num_blocks, buffer.block_bytes) == (8, 1422)
    assert all(ours is given for ours, given in zip(buffer.layers, layers, strict=True))
    assert store.put_blocks(KEYS, buffer, [7, 0, 7]) is None
    assert store.get_batch(KEYS) == [value_of(layers, block) for block in (7, 0, 7)]

    assert store.get_blocks(["b", "absent", "a"], PagedBuffer(empty), [1, 2, 3]) == [
        True,
        False,
        True,
    ]
    assert [value_of(empty, block) for block in (1, 3)] == store.get_batch(["b", "a"])
    assert not any(layer[[0, 2, 4, 5, 6, 7]].any() for layer in empty)
    assert store.get_blocks([], buffer, []) == []


def test_any_strides_give_the_elements_in_row_major_order(store):
    rng = random.Random(1)
    for case, order in enumerate(itertools.permutations(range(4))):
        cut = tuple(slice(None, None, rng.choice([1, 1, -1, 2])) for _ in range(4))
        [memory] = filled([(6, 3, 4, 5)[axis] for axis in order])
        blank = np.zeros_like(memory)
        source, target = (a.transpose(np.argsort(order))[cut] for a in (memory, blank))
        store.put_blocks([str(case)], PagedBuffer([source]), [2])
        assert store.get(str(case)) == source[2].tobytes()
        assert store.get_blocks([str(case)], PagedBuffer([Exported(target)]), [1]) == [True]
        assert np.array_equal(target[1], source[2]) and np.count_nonzero(blank) == source[2].size


def test_layers_and_ids_come_in_many_kinds(store):
    kinds = [
        b"abc",
        array.array("H", [1, 2, 3]),
        (ctypes.c_char * 2 * 3).from_buffer_copy(b"uvwxyz"),
    ]
    for name, ids in enumerate([range(1, 3), np.array([1, 2], np.int32), (np.int64(1), 2)]):
        store.put_blocks([f"{name}-1", f"{name}-2"], PagedBuffer(iter(kinds)), ids)
        assert store.get(f"{name}-2") == b"c" + kinds[1][2:].tobytes() + b"yz"


def test_one_call_takes_a_buffer_for_each_key(store, layers, empty):
    store.put_blocks(KEYS, [PagedBuffer([layer]) for layer in layers], [1, 2, 3])
    assert (
        store.get_blocks(KEYS, [PagedBuffer([layer]) for layer in empty], [5, 5, 5]) == [True] * 3
    )
    assert value_of(empty, 5) == b"".join(layers[i][i + 1].tobytes() for i in range(3))


def test_a_handle_uses_its_own_namespace(store, layers, empty):
    with store.namespace("other") as other:
        other.put_blocks_async(["a"], PagedBuffer(layers), [1]).result()
        assert store.get_blocks(["a"], PagedBuffer(empty), [0]) == [False]
        assert other.get_blocks_async(["a"], PagedBuffer(empty), [0]).result() == [True]
    assert value_of(empty, 0) == value_of(layers, 1)


def test_a_buffer_keeps_its_arrays_and_a_future_its_buffer(store):
    [layer] = filled((4, 1 << 16))
    expected, alive = layer[3].tobytes(), weakref.ref(layer)
    buffer = PagedBuffer([layer])
    del layer
    gc.collect()
    assert alive() is not None
    future = store.put_blocks_async(["a"], buffer, [3])
    del buffer
    future.result()
    assert store.get("a") == expected
    store.put_batch_async([], []).result()  # The lane has let go of the last job.
    assert alive() is None

    memory = bytearray(4)
    buffer = PagedBuffer([memory])
    with pytest.raises(BufferError):
        memory.clear()
    assert buffer.num_blocks == 4


def test_layers_are_written_and_read_in_any_order(store, layers, empty):
    source, target = PagedBuffer(layers), PagedBuffer(empty)
    store.put("b", value_of(layers, 0))
    with store.writer(KEYS, source.block_bytes) as writer:
        assert writer.write_blocks(source, [4, None, 6], 2) == [True, False, True]
        writer.write_blocks_async(source, [4, 5, 6], range(2))
    assert store.get_batch(KEYS) == [value_of(layers, block) for block in (4, 0, 6)]

    with store.reader(["a", "absent", "c"]) as reader:
        assert reader.read_blocks(target, [0, None, 1], 1) == [True, False, True]
        assert empty[1][:2].tolist() == layers[1][[4, 6]].tolist()
        assert not empty[0].any() and not empty[2].any()
        reader.read([empty[2][0], None, empty[2][1]])  # It goes on after that layer.
        assert reader.read_blocks_async(target, [0, 0, 1], 0).result() == [True, False, True]
    assert [value_of(empty, block) for block in (0, 1)] == store.get_batch(["a", "c"])


@pytest.mark.parametrize(
    ("ids", "error", "message"),
    [
        ([0, 1, 8], InvalidArgumentError, "block id 8 is out of range: .* 0 to 7"),
        ([0, 1, -1], InvalidArgumentError, "block id -1 is out of range"),
        ([0, 1, 2**64], InvalidArgumentError, f"block id {2**64} is out of range"),
        ([0, 1], InvalidArgumentError, "got 3 keys but 2 block ids"),
        ([0, 1, 2.0], TypeError, "a block id is an integer, not float"),
        (np.array([True, False, True]), TypeError, "not bool"),
        (3, TypeError, "block ids must be a list"),
    ],
)
def test_bad_ids_are_refused_before_anything_is_copied(store, layers, empty, ids, error, message):
    source, target = PagedBuffer(layers), PagedBuffer(empty)
    for put in (store.put_blocks, store.put_blocks_async):
        with pytest.raises(error, match=message):
            put(KEYS, source, ids)
    with pytest.raises(error, match=message), store.writer(KEYS, source.block_bytes) as writer:
        writer.write_blocks_async(source, ids, 0)
    assert store.keys() == []

    store.put_blocks(KEYS[:2], source, [0, 1])
    for get in (store.get_blocks, store.get_blocks_async):
        with pytest.raises(error, match=message):
            get(KEYS, target, ids)
    with pytest.raises(error, match=message), store.reader(KEYS) as reader:
        reader.read_blocks(target, ids, 0)
    assert not any(layer.any() for layer in empty)


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        ([], InvalidArgumentError, "needs a layer"),
        (filled((4, 2), (2, 4)), InvalidArgumentError, "layer 1 has 2 blocks, but layer 0 has 4"),
        (filled((4, 2), (4, 0)), InvalidArgumentError, "layer 1 is empty"),
        ([np.array(1)], InvalidArgumentError, "layer 0 has no axis for the blocks"),
        ([np.zeros((2, 300, 300), order="F")], InvalidArgumentError, "90000 runs of layer 0"),
        ([np.zeros(4, object)], InvalidArgumentError, "holds pointers"),
        ([[1, 2]], TypeError, "a layer is an array or a tensor, not list"),
        (np.zeros((4, 4)), TypeError, r"pass \[array\] for one layer"),
    ],
)
def test_bad_layers_are_refused(bad, error, message):
    with pytest.raises(error, match=message):
        PagedBuffer(bad)


def test_a_block_that_cannot_hold_a_value_is_refused(store):
    good, frozen = filled((4, 2), (4, 2))
    frozen.flags.writeable = False
    overlapping = np.lib.stride_tricks.as_strided(good, strides=(2, 2))
    for bad, cause in (
        (frozen, "read-only"),
        (Exported(frozen), "read-only"),
        (overlapping, "overlap"),
    ):
        buffer = PagedBuffer([good, bad])
        store.put_blocks(KEYS, buffer, [0, 1, 2])
        with pytest.raises(InvalidArgumentError, match=f"cannot read into layer 1, .*{cause}"):
            store.get_blocks(KEYS, buffer, [0, 1, 2])
    with pytest.raises(InvalidArgumentError, match="block 1 is the target of two keys"):
        store.get_blocks(KEYS, PagedBuffer([good, good.copy()]), [1, 0, 1])
    with pytest.raises(TypeError, match=r"must be an npukit\.PagedBuffer, not numpy\.ndarray"):
        store.get_blocks(KEYS, [good], [0, 1, 2])
    with pytest.raises(InvalidArgumentError, match="got 3 keys but 1 buffers"):
        store.get_blocks(KEYS, [PagedBuffer([good])], [0, 1, 2])


def test_a_value_of_another_size_leaves_its_block_alone(store, layers, empty):
    store.put_batch(["long", "a"], [b"\1" * 1423, value_of(layers, 0)])
    target = PagedBuffer(empty)
    with store.reader(["long", "a"]) as reader:
        for load in (
            lambda: reader.read_blocks(target, [0, 1], 0),
            lambda: store.get_blocks(["long", "a"], target, [0, 1]),
        ):
            with pytest.raises(SizeMismatchError, match=r"has 1423 bytes, .* have 1422") as raised:
                load()
            assert raised.value.results[1] is True and not any(value_of(empty, 0))
    assert value_of(empty, 1) == value_of(layers, 0)


@pytest.mark.parametrize("layer", [3, -1, range(2, 4), range(0, 3, 2)])
def test_a_layer_must_be_one_of_the_buffer(store, layers, layer):
    with pytest.raises(InvalidArgumentError, match="layer"), store.reader(["a"]) as reader:
        reader.read_blocks(PagedBuffer(layers), [0], layer)


@pytest.mark.parametrize("view_of", [lambda a: a, lambda a: a[1:].T, memoryview])
def test_an_array_cannot_be_resized_under_its_buffer(view_of):
    memory = np.zeros((4, 4))
    buffer = PagedBuffer([view_of(memory)])
    with pytest.raises(ValueError, match="cannot resize"):
        memory.resize((1, 1), refcheck=False)
    del buffer
    memory.resize((1, 1), refcheck=False)


def test_layers_or_buffers_that_share_bytes_are_not_loaded_together(store):
    memory = np.zeros((4, 2), np.uint8)
    twice, one, other = PagedBuffer([memory, memory]), PagedBuffer([memory]), PagedBuffer([memory])
    store.put_blocks(["twice"], twice, [0])
    store.put_batch(["a", "b"], [b"aa", b"bb"])
    with store.reader(["twice"]) as reader:
        for load in (
            lambda: store.get_blocks(["twice"], twice, [0]),
            lambda: reader.read_blocks(twice, [0], 0),
        ):
            with pytest.raises(InvalidArgumentError, match="layer 1, which overlaps layer 0"):
                load()
    with pytest.raises(InvalidArgumentError, match="block 0 and block 0 of another buffer"):
        store.get_blocks(["a", "b"], [one, other], [0, 0])
    assert not memory.any()
    assert store.get_blocks(["a", "b"], [one, other], [0, 1]) == [True, True]
    assert memory[:2].tobytes() == b"aabb"


def test_a_load_is_refused_exactly_if_it_would_write_a_byte_twice(store):
    rng, memory, outcomes = random.Random(1), np.zeros(250, np.uint8), []
    places = np.arange(250, dtype=np.uint8)
    store.put_batch(["2", "4"], [b"\1" * 2, b"\1" * 4])

    def views(whole, cuts):
        return [whole[start:][: 4 * step].reshape(4, step)[::way, :2] for start, step, way in cuts]

    def repeats(arrays):
        every = np.concatenate(arrays).tolist()
        return len(set(every)) < len(every)

    for _ in range(2000):
        steps, ways = rng.choice([[8], [8], [2, 3, 8]]), rng.choice([[1], [1], [-1], [1, -1]])
        starts = rng.choice([range(7), range(0, 200, 2), [0, 2, 4, 6, 100, 102]])
        cuts = [
            [tuple(map(rng.choice, (starts, steps, ways))) for _ in range(rng.randint(1, 2))]
            for _ in range(rng.randint(1, 3))
        ]
        buffers = [PagedBuffer(views(memory, cut)) for cut in cuts]
        targets = [(rng.randrange(len(cuts)), rng.randrange(4)) for _ in range(rng.randint(1, 4))]
        written = [view[block] for i, block in targets for view in views(places, cuts[i])]
        # Layers that overlap in their first block are refused for good.
        is_refused = repeats(written) or any(
            repeats([view[0] for view in views(places, cuts[i])]) for i, _ in targets
        )
        each = [buffers[i] for i, _ in targets]
        keys, ids = [str(one.block_bytes) for one in each], [block for _, block in targets]
        memory[:] = 0
        if is_refused:
            with pytest.raises(InvalidArgumentError, match=r"overlap|two keys"):
                store.get_blocks(keys, each, ids)
        else:
            assert all(store.get_blocks(keys, each, ids))
        assert memory.sum() == (0 if is_refused else 2 * len(written))
        outcomes.append(is_refused)
    assert 400 < sum(outcomes) < 1600


@pytest.mark.parametrize("kind", [set, frozenset])
def test_a_set_is_refused_where_order_matters(store, kind):
    buffer, keys, outs = PagedBuffer([bytearray(2)]), ["a", "b"], [bytearray(1), bytearray(1)]
    store.put_batch(keys, [b"x", b"y"])
    with store.writer(["c", "d"], 1) as writer, store.reader(keys) as reader:
        for call, *arguments in [
            (store.put_blocks, kind(keys), buffer, [0, 1]),
            (store.put_blocks_async, keys, buffer, kind([0, 1])),
            (store.get_blocks_async, kind(keys), buffer, [0, 1]),
            (store.get_blocks, keys, buffer, kind([0, 1])),
            (store.put_batch, kind(keys), outs),
            (store.put_batch_async, keys, kind([b"x", b"y"])),
            (store.get_into_batch, kind(keys), outs),
            (store.longest_prefix, kind(keys)),
            (store.writer, kind(keys), 1),
            (store.writer, keys, kind([1, 2])),
            (store.reader, kind(keys)),
            (writer.write, kind([b"x", b"y"])),
            (writer.write_blocks, buffer, kind([0, 1]), 0),
            (reader.read_blocks, buffer, kind([0, 1]), 0),
            (PagedBuffer, kind([b"x", b"y"])),
        ]:
            with pytest.raises(TypeError, match=f"list, not {kind.__name__}, which has no order"):
                call(*arguments)
        writer.discard()
    assert store.get_blocks(dict.fromkeys(keys).keys(), buffer, iter([0, 1])) == [True, True]
    assert store.exists_batch(kind(keys)) == store.remove_batch(kind(keys)) == [True, True]
