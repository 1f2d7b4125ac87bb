"""A storage back end for SGLang's hierarchical cache: `--hicache-storage-backend dynamic`."""

from npukit.connectors.sglang.storage import NpukitStorage

__all__ = ["NpukitStorage"]
