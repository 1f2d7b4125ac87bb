"""Identities and their namespaces, without an engine."""

import time

import pytest
from npukit.connectors import namespaces
from npukit.connectors.keys import Bypass
from npukit.connectors.namespaces import EngineIdentity
from npukit.connectors.weights import fingerprint, loaded_fingerprint
from support.processes import wait_for


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("Qwen/Qwen3-8B", "Qwen3-8B"),
        ("/models/Qwen2.5 (new)/", "Qwen2.5_new"),
        ("/hub/models--Qwen--Qwen3-8B/snapshots/0123abc", "Qwen3-8B"),
        ("/models/-模型", "model"),
        ("x" * 300, "x" * 80),
    ],
    ids=range(5),
)
def test_any_path_gives_a_readable_namespace(store, source, name):
    identity = EngineIdentity(namespaces.model_name(source), {"weights": 1})
    with namespaces.open_namespace(store, identity, None) as space:
        assert space.namespace_name == f"{name}-{identity.digest[:16]}"


def test_a_copy_under_another_name_joins_the_first(store):
    identities = [EngineIdentity(name, {"weights": 1}) for name in ("original", "copy")]
    first, second = (namespaces.open_namespace(store, each, None) for each in identities)
    assert first.namespace_name == second.namespace_name


def test_recorded_fields_hold_no_free_text_and_always_fit(store):
    fields = {
        "dtype": "float16",
        "extra": {"url": "https://me:hunter2@host", "deep": {"token": "hunter2"}, "size": 4},
        "labels": dict.fromkeys(map(str, range(5000)), 1),
    }
    namespaces.open_namespace(store, EngineIdentity("m", fields), None).close()
    (known,) = store.identities()
    assert set(known.fields) == {"dtype", "extra.url", "extra.deep", "extra.size", "labels"}
    assert (known.fields["dtype"], known.fields["extra.size"]) == ("float16", "4")
    assert "hunter2" not in repr(known)


@pytest.mark.parametrize("event", ["log", "removal", "swap_and_log"])
def test_only_a_change_to_the_checkpoint_counts_after_the_start(tmp_path, event):
    model, other = tmp_path / "model", tmp_path / "other"
    for folder in (model, other):
        folder.mkdir()
        for name in ("model.safetensors", "pytorch_model.bin"):
            (folder / name).write_text(f"{folder} {name}")
    started_ns = time.time_ns()
    time.sleep(0.05)  # A file's times advance only with the kernel's tick.
    if event == "removal":
        (model / "model.safetensors").unlink()
    else:
        if event == "swap_and_log":
            model.rename(tmp_path / "old")
            other.rename(model)
        (model / "nohup.out").write_text("loading")
    if event == "log":
        assert loaded_fingerprint(str(model), started_ns) == fingerprint(model)
    else:
        with pytest.raises(Bypass, match="changed while the engine started"):
            loaded_fingerprint(str(model), started_ns)


def test_a_copy_on_another_host_joins_the_first(cluster):
    first, second = cluster.hosts(["first", "second"])
    space = namespaces.open_namespace(first.store, EngineIdentity("original", {"a": 1}), None)
    wait_for(second.store.identities)
    joined = namespaces.open_namespace(second.store, EngineIdentity("copy", {"a": 1}), None)
    assert joined.namespace_name == space.namespace_name
