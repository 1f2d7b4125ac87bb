"""The checksum that tells the connectors of a change to the weights."""

import random

import pytest
import torch
from npukit.connectors.checksum import checksum


@pytest.mark.parametrize("size", [1, 7, 8, 9, 16312, 16313, 70001, 505672, 3539704, 9000003])
@pytest.mark.parametrize("offset", [0, 3])
def test_every_bit_counts(size, offset):
    data = torch.zeros(offset + size, dtype=torch.uint8)[offset:]
    rng = random.Random(size)
    bits = {0, 8 * size - 1, *(rng.randrange(8 * size) for _ in range(20))}
    sums = {checksum({"data": data})}
    for bit in bits:
        data[bit // 8] ^= 1 << bit % 8
        sums.add(checksum({"data": data}))
    assert len(sums) == len(bits) + 1


def swap(matrix, one, other):
    matrix[[one, other]] = matrix[[other, one]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("shape", [(8, 8), (512, 512), (2048, 2048)])
@pytest.mark.parametrize(
    "change",
    [
        lambda m: swap(m, 0, 1),
        lambda m: swap(m, 0, len(m) // 2),
        lambda m: swap(m.T, 1, 5),
        lambda m: swap(m[3], 0, 4),
        lambda m: m.copy_(m.T.clone()),
        lambda m: m.neg_(),
        lambda m: m[:, 1::2].neg_(),
        lambda m: m[:, 3].neg_(),
        lambda m: m[:2, 3].neg_(),
    ],
)
def test_changes_that_keep_a_plain_sum_count(dtype, shape, change):
    matrix = torch.randn(shape, generator=torch.manual_seed(0)).to(dtype)
    before = checksum({"matrix": matrix})
    assert checksum({"matrix": matrix.clone()}) == before
    change(matrix)
    assert checksum({"matrix": matrix}) != before


@pytest.mark.parametrize("distance", [1, 2039, 30 * 2039, 31 * 2039, 217 * 2039, 961 * 2039])
@pytest.mark.parametrize("width", [1, 4])
def test_a_swap_counts_at_every_distance(distance, width):
    words = torch.randint(1 << 62, (distance + 5000, width), generator=torch.manual_seed(0))
    before = checksum({"words": words})
    swap(words, 7, 7 + distance)
    assert checksum({"words": words}) != before


def test_tensors_of_every_shape_and_their_order_count():
    whole = torch.arange(64.0).view(8, 8)
    views = [whole, whole.T, whole[:, 1], whole[1:2, 2], whole[2, 2], whole[:0], whole > 3]
    views += [whole[0].expand(8, 8), whole.to(torch.float8_e4m3fn), whole.view(torch.int32)]
    assert len({checksum({"view": view}) for view in views}) == len(views)
    assert checksum({"a": whole, "b": whole + 1}) != checksum({"a": whole + 1, "b": whole})
