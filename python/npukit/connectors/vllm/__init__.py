"""A vLLM V1 KV connector. Name it in `--kv-transfer-config`, as docs/vllm.md shows."""

from npukit.connectors.vllm.connector import NpukitConnector

__all__ = ["NpukitConnector"]
