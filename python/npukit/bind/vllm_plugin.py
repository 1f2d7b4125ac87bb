"""The vLLM plugin: with NPUKIT_BIND=1, vllm-ascend's workers call our binder in place of theirs."""

import importlib
import logging
import os
import sys

from npukit import bind

# vLLM shows the messages of its own loggers only.
_logger = logging.getLogger("vllm.npukit.bind")

_BINDER = "vllm_ascend.cpu_binding"


def _is_on(variable: str, default: str) -> bool:
    return (os.environ.get(variable) or default).lower() in ("1", "true", "yes", "on")


def _place_among_visible(rank_id: int) -> int:
    """The index that the worker gave to torch.npu.set_device.

    From vLLM 0.24 that need not be its rank: with data parallelism or --device-ids, every engine
    sees all the devices and counts its own workers from 0.
    """
    npu = getattr(sys.modules.get("torch"), "npu", None)
    return int(npu.current_device()) if npu and npu.is_initialized() else rank_id


def _has_pinned_host_memory() -> bool:
    """Migrating pinned pages can stall a start for minutes. Release 0.23 does not track them."""
    registered = getattr(sys.modules[_BINDER], "pinned_host_memory_registered", None)
    return bool(registered and registered())


def _bind_worker(rank_id: int, npu_id: int | None = None, *, migrate_memory: bool = True) -> None:
    """Release 0.23 passes only the rank, and 0.35 passes all three arguments."""
    place = _place_among_visible(rank_id) if npu_id is None else rank_id
    migrate = migrate_memory and _is_on("NPUKIT_BIND_MIGRATE", "1")
    binding = bind.bind_cpus(place, npu_id, migrate=migrate and not _has_pinned_host_memory())
    if binding.plan:
        _logger.info("npukit bound rank %s: %s", rank_id, binding.plan)


def register() -> None:
    """vLLM calls this in each of its processes, and may do so more than once."""
    if not _is_on("NPUKIT_BIND", "0"):
        return
    try:
        theirs = importlib.import_module(_BINDER).bind_cpus
    except (ImportError, AttributeError) as error:
        _logger.warning("NPUKIT_BIND is set, but vllm-ascend's binder was not found: %s", error)
        return
    # A worker module that is loaded already has its own reference to the function.
    for name, module in list(sys.modules.items()):
        names = getattr(module, "__dict__", {}) if name.startswith("vllm_ascend.") else {}
        if names.get("bind_cpus") is theirs:
            names["bind_cpus"] = _bind_worker
