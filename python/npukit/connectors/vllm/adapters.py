"""Which LoRA weights a request gets."""

from vllm.config import VllmConfig
from vllm.lora.request import LoRARequest

from npukit.connectors.keys import Bypass, digest
from npukit.connectors.vllm.settings import lora_settings
from npukit.connectors.weights import fingerprint


class Adapters:
    def __init__(self, config: VllmConfig) -> None:
        self._settings = lora_settings(config)
        self._contents: dict[object, str | None] = {}

    def describe(self, lora: LoRARequest) -> str:
        """Call it whenever the workers may load the adapter, so that a later change is seen."""
        handles = lora.lora_int_id, lora.lora_name
        try:
            content = fingerprint(lora.lora_path)
        except OSError as error:
            self._contents.update(dict.fromkeys(handles))
            raise Bypass(f"adapter {lora.lora_name!r} is not in a local folder: {error}") from error
        # vLLM keeps an adapter's weights by id and its blocks by name. Once either has stood for
        # two contents, there is no telling which of them a request gets.
        if {self._contents.setdefault(handle, content) for handle in handles} != {content}:
            self._contents.update(dict.fromkeys(handles))
            raise Bypass(f"adapter {lora.lora_name!r} has changed: load it under a new name")
        return digest(content, self._settings, lora.is_3d_lora_weight)
