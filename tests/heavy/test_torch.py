import pytest
import torch
from memcache_hybrid import DistributedObjectStore


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.bfloat16, torch.float8_e4m3fn])
def test_a_block_of_a_kv_cache_goes_in_and_out_as_a_slice(store, dtype):
    cache = (torch.rand(4, 6, 32) * 100).to(dtype)
    raw = cache.view(torch.uint8)
    store.put("block", cache[:, 2])
    assert store.get("block") == raw[:, 2].numpy().tobytes()
    assert store.get_into("block", list(cache[:, 5]))
    assert torch.equal(raw[:, 5], raw[:, 2])


def test_a_parameter_can_be_stored(store):
    weights = torch.nn.Parameter(torch.rand(8))
    store.put("weights", weights)
    assert store.get("weights") == weights.detach().numpy().tobytes()


def test_direction_9_with_data_pointers(store):
    tensor = torch.randint(256, (10, 10, 1024), dtype=torch.uint8)

    def pointers(*blocks):
        return [[layer[block].data_ptr() for layer in tensor] for block in blocks]

    client, sizes = DistributedObjectStore(), [[1024] * 10] * 2
    assert client.init(0) == 0
    assert client.batch_put_from_layers(["a", "b"], pointers(2, 3), sizes, 9) == [0, 0]
    assert client.batch_get_into_layers(["a", "b"], pointers(4, 5), sizes, 9) == [0, 0]
    assert client.close() == 0
    assert torch.equal(tensor[:, 4:6], tensor[:, 2:4])
