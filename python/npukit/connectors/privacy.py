"""An engine whose weights or settings are not known keeps its blocks to itself."""

import logging
import os
from collections.abc import Callable

from npukit.connectors.keys import Bypass

_log = logging.getLogger(__name__)


def model_id() -> str | None:
    return os.environ.get("NPUKIT_MODEL_ID") or None


def fields_or_reason(describe: Callable[[], dict[str, object] | str]) -> dict[str, object] | str:
    """An engine whose insides are not as expected must still start."""
    try:
        return describe()
    except Bypass as reason:
        return f"{reason}. NPUKIT_MODEL_ID can name the weights"
    except Exception as error:
        return f"its settings cannot be read: {error!r}"


def warn_of_privacy(reason: str) -> None:
    _log.warning("npukit: this engine shares no blocks with others, because %s.", reason)
