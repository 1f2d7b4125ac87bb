"""Torch tensors as a PagedBuffer, and the connector's views of them."""

import itertools

import npukit
import pytest
import torch
from npukit.connectors.paged import paged_buffer


def laid_out(order, shape):
    """Zeros with these logical axes, which lie in memory in the given order."""
    memory = torch.zeros([shape[axis] for axis in order], dtype=torch.int16)
    return memory.permute([order.index(axis) for axis in range(len(order))])


@pytest.mark.parametrize("parts", [1, 2])
def test_a_block_moves_between_caches_in_every_order_of_axes(store, parts):
    for order in itertools.permutations(range(5)):
        source, target = (laid_out(order, (3, blocks * parts, 2, 4, 5)) for blocks in (4, 7))
        source[...] = torch.arange(1, source.numel() + 1).reshape(source.shape)
        (one, form), (other, same) = paged_buffer(source, 4), paged_buffer(target, 7)
        assert form == same and one.block_bytes == source.nbytes // 4
        store.put_blocks([str(order)], one, [1])
        assert store.get_blocks([str(order)], other, [5]) == [True]
        assert torch.equal(target[:, 5 * parts : 6 * parts], source[:, parts : 2 * parts])
        assert target.count_nonzero() == source.numel() // 4


def test_a_block_is_stored_in_the_order_of_memory(store):
    shape = (3, 4, 2, 4, 5)
    tokens_first, form = paged_buffer(laid_out((1, 0, 3, 2, 4), shape), 4)
    assert all(layer[0].is_contiguous() for layer in tokens_first.layers)
    assert form != paged_buffer(laid_out((1, 0, 2, 3, 4), shape), 4)[1]

    keys_then_values = torch.arange(2 * 4 * 3, dtype=torch.uint8).reshape(2, 4, 3)
    store.put_blocks(["shared"], paged_buffer([keys_then_values] * 2, 4)[0], [1])
    assert store.get("shared") == b"\3\4\5\17\20\21"
    with pytest.raises(ValueError, match="has no 3 blocks"):
        paged_buffer([keys_then_values], 3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
def test_a_layer_is_a_tensor_of_any_type(store, dtype):
    source = torch.rand(2, 5, 6, requires_grad=True).to(dtype).transpose(0, 1)
    target = torch.zeros(3, 2, 6, dtype=dtype)
    store.put_blocks(["a"], npukit.PagedBuffer([source]), torch.tensor([4]))
    assert store.get_blocks(["a"], npukit.PagedBuffer([target]), [1]) == [True]
    assert torch.equal(target[1].float(), source[4].float())


def test_a_tensor_whose_memory_cannot_be_copied_is_refused(store):
    for bad, cause in [
        (torch.empty(2, 2, device="meta"), "meta device"),
        (torch.eye(2).to_sparse(), "sparse"),
        (torch.ones(2, 2, dtype=torch.complex64).conj(), "lazy view"),
    ]:
        with pytest.raises(npukit.InvalidArgumentError, match=cause):
            npukit.PagedBuffer([bad])
    with pytest.raises(npukit.InvalidArgumentError, match="overlap"):
        store.get_blocks(["a"], npukit.PagedBuffer([torch.ones(3).expand(2, 3)]), [0])


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.resize_(4096, 1024),
        lambda t: t.resize_(2, 1024),
        lambda t: t.share_memory_(),
        lambda t: t.untyped_storage().resize_(0),
        lambda t: t.untyped_storage().resize_(64),
        lambda t: t.set_(torch.ones(8, 1024)),
        lambda t: setattr(t, "data", torch.ones(8, 1024)),
        lambda t: t.as_strided_((8, 1024), (1, 8)),
    ],
)
def test_a_tensor_that_has_moved_is_refused_before_anything_is_copied(store, change):
    still, moved = torch.zeros(8, 4), torch.zeros(8, 1024)
    buffer = npukit.PagedBuffer([still, moved])
    store.put("stored", b"\1" * buffer.block_bytes)
    change(moved)
    with store.writer(["new"], buffer.block_bytes) as writer, store.reader(["stored"]) as reader:
        for call in (
            lambda: store.put_blocks(["new"], buffer, [5]),
            lambda: store.put_blocks_async(["new"], [buffer], [5]),
            lambda: store.get_blocks(["stored"], buffer, [5]),
            lambda: store.get_blocks_async(["stored"], buffer, [5]),
            lambda: writer.write_blocks(buffer, [5], 1),
            lambda: reader.read_blocks(buffer, [5], range(2)),
        ):
            with pytest.raises(npukit.InvalidArgumentError, match="layer 1 has been resized"):
                call()
        writer.discard()
    assert store.keys() == ["stored"] and not still.any()


def test_a_view_is_refused_once_the_tensor_under_it_has_moved(store):
    for view_of in (lambda t: t[2:], lambda t: t.numpy()[2:]):
        tensor = torch.zeros(8, 4)
        buffer = npukit.PagedBuffer([view_of(tensor)])
        tensor.add_(1)
        store.put_blocks(["a"], buffer, [0])
        tensor.share_memory_()
        with pytest.raises(npukit.InvalidArgumentError, match="layer 0 has been resized"):
            store.get_blocks(["a"], buffer, [0])


@pytest.mark.parametrize("size", [0, 127])
def test_a_tensor_that_reaches_beyond_its_storage_is_refused(store, size):
    tensor = torch.zeros(8, 4)[4:]
    tensor.untyped_storage().resize_(size)
    store.put("a", bytes(64))
    for call in (
        lambda: npukit.PagedBuffer([tensor]),
        lambda: store.put("b", tensor),
        lambda: store.get_into("a", tensor),
    ):
        with pytest.raises(npukit.InvalidArgumentError, match=f"needs 128 .* resized to {size}"):
            call()
