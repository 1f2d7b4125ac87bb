"""Finds out which engine a client serves, since an engine's keys do not name its weights.

MemCache's calls are told nothing of the model. The frames of the code that calls `init` have it.
"""

import secrets
from importlib import import_module

from npukit.connectors.namespaces import EngineIdentity
from npukit.connectors.privacy import warn_of_privacy

from npukit_memcache.client import client
from npukit_memcache.engines.callers import Callers, Engine

__all__ = ["Engine", "enter_calling_engine"]

_ENGINES = {"sglang.srt.mem_cache.": "sglang", "vllm_ascend.distributed.": "vllm_ascend"}


def enter_calling_engine() -> Engine | None:
    """Moves the open client to the engine's namespace. A plain program's stays where it is."""
    callers = Callers()
    for package, module in _ENGINES.items():
        if callers.are_in(package):
            try:
                engine: Engine = import_module(f"{__name__}.{module}").enter(callers)
                return engine
            except (ImportError, AttributeError) as error:
                warn_of_privacy(f"npukit does not know its release: {error!r}")
                client.work_as(EngineIdentity(module, {}, secrets.token_hex(16)))
    return None
