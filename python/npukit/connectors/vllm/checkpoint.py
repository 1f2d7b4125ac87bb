"""Which weights an engine loaded at its start."""

from pathlib import Path

from vllm.config import LoadConfig, ModelConfig

from npukit.connectors.keys import Bypass
from npukit.connectors.weights import changed_since, fingerprint

_ADVICE = "Give the weights a model_id in kv_connector_extra_config"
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
        raise Bypass(f"its weights are dummies. {_ADVICE}")
    raise Bypass(f"{load.load_format} can load any weights under a model's name. {_ADVICE}")


def describe_checkpoint(
    model: ModelConfig, load: LoadConfig, model_id: str | None, started_ns: int
) -> object:
    """Raises `Bypass` if the weights are not known. The engine read them after `started_ns`."""
    if model_id:
        # A trial with dummy weights may well keep the rest of its command line.
        return model_id, load.load_format == "dummy"
    source = model.model_weights or model.model
    files = _files_read(Path(source), load)
    if Path(source).exists():
        try:
            content = fingerprint(source)
            if changed_since(source, started_ns):
                raise Bypass(f"{source} changed while the engine started. {_ADVICE}")
        except OSError as error:
            raise Bypass(f"{error}. {_ADVICE}") from error
        return content, files
    commit = getattr(model.revision, "resolved", None)
    commit = commit or getattr(model.hf_config, "_commit_hash", None)
    if not commit or model.model_weights:
        raise Bypass(f"the revision of {source} is not known. {_ADVICE}")
    return source, commit, files, load.ignore_patterns
