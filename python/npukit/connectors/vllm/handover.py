"""Prefill and decode on separate engines.

The prefiller replies before its last blocks are stored. Its reply's `kv_transfer_params`, which a
router passes on, tell the decoder to wait for them.
"""

from collections.abc import Mapping
from typing import Any

from vllm.v1.request import Request

from npukit.connectors.namespaces import EngineIdentity

WAIT_SECONDS = 2.0
_FIELD = "npukit_prefilled_by"
_DIGITS = 16


def parameters(request: Request) -> Mapping[str, Any]:
    given = request.kv_transfer_params
    return given if isinstance(given, Mapping) else {}


def reply(request: Request, engine: EngineIdentity) -> dict[str, str]:
    return {_FIELD: engine.digest[:_DIGITS]} if parameters(request).get("do_remote_decode") else {}


def is_expected(request: Request, engine: EngineIdentity) -> bool:
    """Whether a prefiller is saving the prompt under our keys, and no other connector sends it."""
    given = parameters(request)
    if _FIELD not in given or given.get("do_remote_prefill"):
        return False
    return bool(given[_FIELD] == engine.digest[:_DIGITS])
