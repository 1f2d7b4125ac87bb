"""Blocks are shared only when their bytes would be the same."""

import time

import pytest
import torch
from npukit.connectors.vllm.identity import Identity
from npukit.connectors.vllm.settings import engine_settings
from rig import prompt, write_model
from vllm.config import SpeculativeConfig
from vllm.lora.request import LoRARequest
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange

TOKENS = prompt(100)
HIT, MISS = 4, 100


@pytest.mark.parametrize(
    "other",
    [
        {"dtype": "bfloat16"},
        {"layout": "LBHNC"},
        {"tp": 2},
        {"pp": 2},
        {"split_kv": True},
        {"load_format": "pt"},
        {"hf_overrides": {"rms_norm_eps": 0.1}},
        {"additional_config": {"enable_kv_nz": True}},
        {"additional_config": {"a_plugins_new_setting": False}},
        {"attention_config": {"indexer_kv_dtype": "mxfp4"}},
        {"kv_cache_dtype_skip_layers": ["0"]},
        {"mamba_cache_dtype": "float32"},
        {"worker_cls": "a.Worker"},
    ],
    ids=str,
)
def test_engines_that_differ_share_nothing(start, other):
    start().computes(TOKENS)
    assert [start(**other).computes(TOKENS) for _ in range(2)] == [MISS, HIT]


def test_the_dtype_of_windows_counts(start):
    """A recipe of vLLM 0.36 sets it, and leaves the same `cache_dtype` as an engine without."""
    config = start().config
    plain = engine_settings(config)
    config.cache_config.sliding_window_cache_dtype = "fp8"
    assert engine_settings(config) != plain


def test_a_variable_that_changes_the_layout_counts(start, monkeypatch):
    start().computes(TOKENS)
    monkeypatch.setenv("VLLM_ROCM_SHUFFLE_KV_CACHE_LAYOUT", "1")
    assert start().computes(TOKENS) == MISS


@pytest.mark.parametrize(
    "other",
    [
        {"load_format": "hf"},
        {"load_format": "safetensors"},
        {"load_format": "fastsafetensors"},
        {"load_format": "instanttensor"},
        {"load_format": "runai_streamer"},
        {"served_model_name": "another", "seed": 7, "max_num_seqs": 4},
        {"additional_config": {"enable_kv_nz": False, "enable_cpu_binding": False}},
        {"additional_config": {"ascend_compilation_config": {"enable_static_kernel": True}}},
    ],
    ids=str,
)
def test_settings_that_leave_the_bytes_alone_share(start, other):
    start().computes(TOKENS)
    assert start(**other).computes(TOKENS) == HIT


def test_sampling_defaults_in_the_folder_do_not_count(start, model):
    start().computes(TOKENS)
    (model / "generation_config.json").write_text('{"temperature": 0.5}')
    assert start().computes(TOKENS) == HIT


def test_a_format_counts_by_the_files_that_it_reads(start, model):
    (model / "consolidated.safetensors").write_bytes(b"other weights")
    start().computes(TOKENS)
    assert start(load_format="mistral").computes(TOKENS) == HIT
    assert start(load_format="hf").computes(TOKENS) == MISS


@pytest.mark.parametrize(
    "load_format", ["dummy", "ipc_cache", "model_share", "modelexpress", "a_plugins"]
)
def test_a_loader_of_unknown_weights_bypasses(start, log, load_format):
    start().computes(TOKENS)
    assert [start(load_format=load_format).computes(TOKENS) for _ in range(2)] == [MISS] * 2
    assert "Give the weights a model_id" in log.text


def test_a_model_id_joins_loaders_but_keeps_dummy_weights_apart(start):
    options = {"size": "8M", "model_id": "v1"}
    start(options=options).computes(TOKENS)
    assert start(options=options, load_format="modelexpress").computes(TOKENS) == HIT
    dummies = [start(options=options, load_format="dummy").computes(TOKENS) for _ in range(2)]
    assert dummies == [MISS, HIT]


@pytest.mark.parametrize("how", ["overwritten", "renamed", "linked"])
def test_weights_that_are_replaced_during_the_start_bypass(start, model, tmp_path, log, how):
    new, link = write_model(tmp_path / "new", b"new weights"), tmp_path / "current"
    link.symlink_to(model)

    def replace():
        time.sleep(0.05)  # A file's times advance only with the kernel's tick.
        if how == "overwritten":
            write_model(model, b"new weights")
        elif how == "renamed":
            model.rename(tmp_path / "old")
            new.rename(model)
        else:
            link.unlink()
            link.symlink_to(new)

    start(link, after_loading=replace).computes(TOKENS)
    assert "changed while the engine started" in log.text
    assert [start(link).computes(TOKENS) for _ in range(2)] == [MISS, HIT]


def test_local_weights_count_by_content(start, model, tmp_path):
    start().computes(TOKENS)
    assert start(write_model(tmp_path / "copy"), max_model_len=128).computes(TOKENS) == HIT
    assert start(write_model(model, b"weightz")).computes(TOKENS) == MISS


def test_weights_that_cannot_be_read_need_a_model_id(start, model, log):
    def start_without_weights(**options):
        (model / "model.safetensors").unlink(missing_ok=True)
        return start(options={"size": "8M", **options})

    for _ in range(2):
        assert start_without_weights().computes(TOKENS) == MISS
    assert "Give the weights a model_id" in log.text
    assert start_without_weights(model_id="v1").computes(TOKENS) == MISS
    assert start_without_weights(model_id="v1").computes(TOKENS) == HIT
    assert start_without_weights(model_id="v2").computes(TOKENS) == MISS


def test_weights_from_tensorizer_need_a_model_id(start, log):
    def start_with(uri, **options):
        loader = {"load_format": "tensorizer", "model_loader_extra_config": {"tensorizer_uri": uri}}
        return start(options={"size": "8M", **options}, **loader)

    assert [start_with(uri).computes(TOKENS) for uri in ("a.tensors", "b.tensors")] == [MISS] * 2
    assert "tensorizer can load any weights" in log.text
    assert [start_with("a.tensors", model_id="a").computes(TOKENS) for _ in "12"] == [MISS, HIT]


def test_a_hub_model_counts_by_commit_and_not_by_branch(start):
    from huggingface_hub import ResolvedRevision

    engine = start()
    request = engine.add(TOKENS).request
    model = engine.config.model_config

    def first_key(name, commit):
        model.model, model.revision = name, ResolvedRevision(commit, "main")
        chain, _ = Identity(engine.config, engine.scheduler.kv_cache_config, None).chain(request)
        return chain.keys(TOKENS)[0]

    assert first_key("org/a", "1" * 40) == first_key("org/a", "1" * 40)
    assert first_key("org/a", "1" * 40) != first_key("org/a", "2" * 40)


def test_speculation_without_a_draft_model_does_not_count(start):
    engine = start()
    config, request = engine.config, engine.add(TOKENS).request

    def keys():
        chain, _ = Identity(config, engine.scheduler.kv_cache_config, None).chain(request)
        return chain.keys(TOKENS)

    plain = keys()
    config.speculative_config = SpeculativeConfig(
        method="ngram",
        num_speculative_tokens=2,
        target_model_config=config.model_config,
        target_parallel_config=config.parallel_config,
    )
    assert keys() == plain


def test_salts_keep_requests_apart(start):
    start().computes(TOKENS, cache_salt="a")
    assert start().computes(TOKENS, cache_salt="b") == MISS
    assert start().computes(TOKENS) == MISS
    assert start().computes(TOKENS, cache_salt="a") == HIT


def adapter(folder, version, name="chat", number=1):
    folder.mkdir(exist_ok=True)
    (folder / "adapter_model.safetensors").write_bytes(bytes([version]))
    return {"lora_request": LoRARequest(name, number, str(folder)), "flavour": version}


def test_an_adapter_counts_by_content(start, tmp_path):
    start().computes(TOKENS, **adapter(tmp_path / "a", 1))
    assert start().computes(TOKENS) == MISS
    assert start().computes(TOKENS, **adapter(tmp_path / "a", 2)) == MISS
    assert start().computes(TOKENS, **adapter(tmp_path / "b", 1, "renamed", 7)) == HIT


def test_an_adapter_that_changes_under_a_running_engine_bypasses(start, tmp_path, log):
    engine = start()
    engine.computes(prompt(20, seed=1), **adapter(tmp_path / "a", 1))
    # The files are new, but the engine may still run the old weights.
    engine.computes(TOKENS, **adapter(tmp_path / "a", 2) | {"flavour": 1})
    assert "adapter 'chat' has changed" in log.text
    assert start().computes(TOKENS, **adapter(tmp_path / "a", 2)) == MISS
    assert engine.computes(TOKENS, **adapter(tmp_path / "a", 2, "new", 2)) == HIT


def test_an_adapter_that_changes_while_its_request_waits_is_not_saved(start, tmp_path):
    engine = start(blocks=20)
    engine.add(prompt(250, seed=1), new_tokens=4)
    engine.step()
    job = engine.add(TOKENS, **adapter(tmp_path / "a", 1))
    engine.step()
    assert job.computed == 0
    adapter(tmp_path / "a", 2)
    job.flavour += 1
    engine.finish()
    assert start().computes(TOKENS, **adapter(tmp_path / "b", 1)) == MISS


def image(identifier, offset=40):
    position = PlaceholderRange(offset=offset, length=20)
    return {"mm_features": [MultiModalFeatureSpec(None, "image", identifier, position)]}


def test_images_are_hashed_in(start):
    start().computes(TOKENS, **image("a" * 64))
    assert start().computes(TOKENS, **image("a" * 64)) == HIT
    assert start().computes(TOKENS, **image("b" * 64)) == 100 - 32
    assert start().computes(TOKENS, **image("a" * 64, offset=41)) == 100 - 32
    assert start().computes(TOKENS) == 100 - 32


@pytest.mark.parametrize(("identifier", "hashing"), [("my-uuid", True), ("a" * 64, False)])
def test_only_the_text_before_an_unhashed_image_is_shared(start, identifier, hashing):
    start(enable_prefix_caching=hashing).computes(TOKENS, **image(identifier))
    assert start(enable_prefix_caching=hashing).computes(TOKENS, **image(identifier)) == 100 - 32


def test_prompt_embeddings_bypass(start, log):
    for flavour in range(2):
        assert start().computes(None, prompt_embeds=torch.rand(100, 64), flavour=flavour) == MISS
    assert "prompt embeddings" in log.text


def test_after_a_reset_an_engine_neither_reads_nor_spoils_shared_blocks(start):
    trained = start()
    trained.computes(TOKENS)
    assert trained.scheduler.reset_prefix_cache(reset_connector=True)
    trained.flavour += 1
    assert trained.computes(TOKENS + TOKENS) == 200
    assert trained.scheduler.reset_prefix_cache()
    assert trained.computes(TOKENS) == HIT
    assert start().computes(TOKENS + TOKENS) == 100 + HIT
