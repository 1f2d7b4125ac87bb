"""Which weights an engine loaded at its start."""

from pathlib import Path

from vllm.config import LoadConfig, ModelConfig, VllmConfig

from npukit.connectors.keys import Bypass
from npukit.connectors.vllm.settings import draft_settings
from npukit.connectors.weights import loaded_fingerprint

# These read the same files, in different ways.
_USUAL_FORMATS = {"auto", "hf", "safetensors", "fastsafetensors", "instanttensor", "runai_streamer"}
# These read other files of the checkpoint, which need not hold the same weights.
_OTHER_FORMATS = {"bitsandbytes", "gguf", "mistral", "npcache", "pt"}
_SHARDED_FORMATS = {"runai_streamer_sharded", "sharded_state"}


def _files_read(source: Path, load: LoadConfig) -> object:
    if load.load_format == "auto" and any(source.glob("consolidated*.safetensors")):
        return "mistral"
    if load.load_format in _USUAL_FORMATS:
        return None
    if load.load_format in _OTHER_FORMATS:
        return load.load_format
    if load.load_format in _SHARDED_FORMATS:
        return "sharded", load.model_loader_extra_config.get("pattern")
    if load.load_format == "dummy":
        raise Bypass("its weights are dummies")
    raise Bypass(f"{load.load_format} can load any weights under a model's name")


def describe_folder(source: str, load: LoadConfig, started_ns: int) -> object:
    """Of local weights that were read after `started_ns`. Raises `Bypass` if they are not known."""
    files = _files_read(Path(source), load)
    return loaded_fingerprint(source, started_ns), files


def _describe(
    model: ModelConfig, load: LoadConfig, model_id: str | None, started_ns: int
) -> object:
    if model_id:
        # A trial with dummy weights may well keep the rest of its command line.
        return model_id, load.load_format == "dummy"
    source = model.model_weights or model.model
    if Path(source).exists():
        return describe_folder(source, load, started_ns)
    files = _files_read(Path(source), load)
    commit = getattr(model.revision, "resolved", None)
    commit = commit or getattr(model.hf_config, "_commit_hash", None)
    if not commit or model.model_weights:
        raise Bypass(f"the revision of {source} is not known")
    return source, commit, files, load.ignore_patterns


def checkpoint_fields(config: VllmConfig, model_id: str | None) -> dict[str, object]:
    """Describes the weights, and any draft model. Raises `Bypass` if they are not known."""
    # vLLM names an engine after the time when it was configured, which is before it loads.
    started_ns = int(config.instance_id.partition("_dp")[0])
    fields = {"weights": _describe(config.model_config, config.load_config, model_id, started_ns)}
    speculation = config.speculative_config
    draft = speculation and speculation.draft_model_config
    if draft and draft is not config.model_config:  # An n-gram method names the model itself.
        load = speculation.draft_load_config or config.load_config
        weights = _describe(draft, load, model_id, started_ns)
        fields["draft_weights"] = weights, draft.model if model_id else None
        fields["draft"] = draft_settings(config)
    return fields
