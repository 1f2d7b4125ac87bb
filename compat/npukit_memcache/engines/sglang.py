"""Keeps the client in the namespace of the SGLang server that calls it."""

from npukit.connectors.namespaces import EngineIdentity
from npukit.connectors.sglang.identity import Process, process

from npukit_memcache.client import client
from npukit_memcache.engines.callers import Callers


def _work_as(identity: EngineIdentity) -> None:
    client.work_as(identity)


def enter(callers: Callers) -> Process:
    process.follow(callers.variable("storage_config"), callers.variable("mem_pool"), _work_as)
    return process
