"""A server never gets the pages of other weights. Each rank here is a process of its own."""

from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import npukit
import pytest
import torch.distributed
from back_end import backend, configure, contents, forking, host_pool, keys, slots
from memcache_hybrid import DistributedObjectStore
from npukit.connectors.sglang.identity import process
from sglang.srt.model_executor.model_runner_components.weight_updater import WeightUpdater
from sglang.srt.runtime_context import get_context
from support.namespaces import engine_namespaces, fill_namespace_table
from support.processes import wait_for

PAGES = range(4)


@pytest.fixture
def kept():
    with npukit.Store(size="8M", keep=True) as store:
        yield store


def in_ranks(function, *arguments_of_each):
    with ProcessPoolExecutor(len(arguments_of_each), forking) as processes:
        ranks = [processes.submit(function, *arguments) for arguments in arguments_of_each]
        return [rank.result(60) for rank in ranks]


def hits_then_save(storage, seed):
    """The seed stands for the weights: a page that is found must hold what they give."""
    found = storage.batch_exists(keys(4))
    if found:
        assert all(storage.batch_get_v1(keys(4), slots(range(10, 14))))
        expected = contents(host_pool("page_first", storage.is_mla_backend, seed), PAGES)
        assert contents(storage.mem_pool_host, range(10, 14)) == expected
    assert all(storage.batch_set_v1(keys(4), slots(PAGES)))
    return found


def one_rank(seed, then):
    storage = backend(seed=seed)
    found = hits_then_save(storage, seed)
    return then(storage) if then else found


def serve(folder, seed, then=None, **settings):
    with configure(folder, bytes([seed]), **settings):
        return in_ranks(one_rank, (seed, then))[0]


@pytest.mark.parametrize("team", [None, "team-a"])
def test_two_checkpoints_at_one_path_on_a_kept_pool_with_a_disk(kept, tmp_path, monkeypatch, team):
    kept.serve(disk=tmp_path / "disk", disk_size="64M")
    if team:
        monkeypatch.setenv("NPUKIT_NAMESPACE", team)
    assert [serve(tmp_path / "tiny", seed) for seed in (1, 2)] == [0, 0]
    spaces = engine_namespaces(kept)
    assert [space.name[:6] if team else space.name[:5] for space in spaces] == (
        [team] if team else ["tiny-"] * 2
    )
    for listed in spaces:
        with kept.namespace(listed.name) as space:
            assert all(space.evict(space.keys()))
    wait_for(lambda: kept.stats().objects == 0)
    assert [serve(tmp_path / "tiny", seed) for seed in (2, 1)] == [4, 4]
    assert serve(tmp_path / "copy", 1) == 4


def test_a_setting_that_decides_the_bytes_is_a_miss_and_is_recorded(kept, tmp_path):
    assert serve(tmp_path / "tiny", 1) == 0
    assert serve(tmp_path / "tiny", 1, served_model_name="other", max_running_requests=3) == 4
    assert serve(tmp_path / "tiny", 1, kv_cache_dtype="fp8_e4m3") == 0
    assert {known.fields["kv_cache_dtype"] for known in kept.identities()} == {"auto", "fp8_e4m3"}


def test_an_adapter_of_the_command_line_counts_by_content(kept, tmp_path):
    adapter = tmp_path / "adapter.safetensors"

    def run(weights):
        adapter.write_bytes(weights)
        return serve(tmp_path / "tiny", 1, lora_paths=[SimpleNamespace(lora_path=str(adapter))])

    assert [run(b"old"), run(b"new"), run(b"old")] == [0, 0, 4]


def test_a_hub_model_counts_by_its_commit(kept, tmp_path):
    repository = tmp_path / "models--org--tiny"
    (repository / "refs").mkdir(parents=True)

    def run(seed):
        commit = str(seed) * 40
        (repository / "snapshots" / commit).mkdir(parents=True, exist_ok=True)
        (repository / "snapshots" / commit / "config.json").write_text("{}")
        (repository / "refs/main").write_text(commit)
        with get_context().override_server_args(model_path="org/tiny", download_dir=str(tmp_path)):
            return in_ranks(one_rank, (seed, None))[0]

    assert [run(1), run(2), run(1)] == [0, 0, 4]


def rank_of_two(rank, meeting, before_start):
    """With latent attention, rank 0 saves for both."""
    torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=2)
    if before_start:
        before_start()
    storage = backend(mla=True, rank=rank)
    found = hits_then_save(storage, 0) if rank == 0 else None
    torch.distributed.barrier()
    return storage.batch_exists(keys(4)) if rank else found


def overwrite_checkpoint():
    with open(get_context().config_leaf("model_path") + "/model.safetensors", "wb") as file:
        file.write(b"a")


@pytest.mark.parametrize(
    ("settings", "before_start", "later"),
    [({}, None, 4), ({"load_format": "dummy"}, None, 0), ({}, overwrite_checkpoint, 0)],
    ids=["known", "dummy", "changed_at_start"],
)
def test_ranks_share_even_unknown_weights_but_a_later_server_does_not(
    kept, tmp_path, monkeypatch, settings, before_start, later
):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    for meeting, found in (("first", 0), ("second", later)):
        with configure(tmp_path / "tiny", **settings):
            ranks = [(rank, tmp_path / meeting, before_start) for rank in range(2)]
            assert in_ranks(rank_of_two, *ranks) == [found, 4]


def update_weights(storage):
    """SGLang's own method fails here for want of a model, which must count as a change too."""
    found = []
    for _ in range(3):
        with pytest.raises(AttributeError):
            WeightUpdater.update_weights_from_disk(None, "other", "auto")
        found += [hits_then_save(storage, 1), storage.batch_exists(keys(4))]
    return found


def test_a_server_whose_weights_change_takes_new_keys(kept, tmp_path):
    assert serve(tmp_path / "tiny", 1, update_weights) == [0, 4] * 3
    assert len(engine_namespaces(kept)) == 2
    assert serve(tmp_path / "tiny", 1) == 4


def attach_hicache_storage_wrapped():
    process.has_seen_all_updates = False  # The fork inherits what earlier tests did.
    return one_rank(1, None)


def test_storage_that_is_first_attached_to_a_running_server_is_private(kept, tmp_path):
    serve(tmp_path / "tiny", 1)
    with configure(tmp_path / "tiny", bytes([1])):
        assert in_ranks(attach_hicache_storage_wrapped, ()) == [0]


def clear(storage):
    return storage.store.remove_all(), hits_then_save(storage, 1), storage.batch_exists(keys(4))


@pytest.mark.parametrize("has_disk", [False, True])
@pytest.mark.parametrize("where", ["own", "named", "full_table"])
def test_clear_takes_only_the_servers_own_pages(kept, tmp_path, monkeypatch, where, has_disk):
    if has_disk:
        kept.serve(disk=tmp_path / "disk", disk_size="64M")
    others = fill_namespace_table(kept) if where == "full_table" else None
    if where == "named":
        monkeypatch.setenv("NPUKIT_NAMESPACE", "team-a")
    kept.put("plain", b"value")
    serve(tmp_path / "other", 2)
    # Where others share the namespace, nothing can list the pages on the disk.
    code = -1 if has_disk and where != "own" else 0
    assert serve(tmp_path / "tiny", 1, clear) == (code, 0, 4)
    assert serve(tmp_path / "other", 2) == 4 and kept.get("plain") == b"value"
    del others


def use_long_keys(storage):
    client, value = storage.store, bytes(range(64))
    lengths = [238, 239, 240, 255, 256]
    names = ["k" * (length - 1) + last for length in lengths for last in "ab"]
    assert client.put_batch(names, [name.encode() for name in names]) == 0
    assert client.get_batch(names) == [name.encode() for name in names]
    assert client.batch_is_exist(["", names[-1], "k" * 257, "absent"]) == [-3000, 1, -3000, 0]
    assert [client.put(key, value) for key in ("", "k" * 257)] == [-3000] * 2
    assert client.get_key_info(names[-1]).size() == 256
    assert client.remove(names[-1]) == 0 and client.batch_is_exist(names[-2:]) == [1, 0]
    return True


def test_keys_keep_their_limits_behind_the_identity(kept, tmp_path, monkeypatch):
    monkeypatch.setenv("NPUKIT_NAMESPACE", "team-a")
    assert serve(tmp_path / "tiny", 1, use_long_keys)


def then_as_plain_program(storage):
    storage.close()
    client = DistributedObjectStore()
    return client.init(0), client.put("plain", b"value")


def test_a_plain_program_works_in_default(kept, tmp_path):
    assert serve(tmp_path / "tiny", 1, then_as_plain_program) == (0, 0)
    assert kept.keys() == ["plain"]
