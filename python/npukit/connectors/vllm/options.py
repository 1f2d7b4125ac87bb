"""The settings in `kv_connector_extra_config`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import npukit
from npukit.connectors.options import check_options

_WRITER_TIMEOUT_SECONDS = 1.0  # A save that waits holds the engine's blocks.


@dataclass(frozen=True)
class Options:
    pool: str | None = None
    size: int | str | None = None
    lend: int | str | None = None
    model_id: str | None = None
    namespace: str | None = None

    @classmethod
    def parse(cls, settings: Mapping[str, Any]) -> "Options":
        known = [field.name for field in fields(cls)]
        check_options(settings, known, "kv_connector_extra_config", " in kv_connector_extra_config")
        return cls(**settings)

    def worker_store(self, device: int | None) -> npukit.Store:
        return npukit.Store(
            self.pool,
            size=self.size,
            lend=self.lend,
            keep=True,
            device=device,
            namespace=self.namespace,
            timeout=_WRITER_TIMEOUT_SECONDS,
        )

    def scheduler_store(self) -> npukit.Store:
        lend = 0 if self.size is None else None
        return npukit.Store(
            self.pool, size=self.size, lend=lend, keep=True, namespace=self.namespace
        )
