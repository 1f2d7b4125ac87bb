"""Gives the import name `memcache_hybrid` to npukit_memcache, without touching MemCache's files.

npukit_memcache.pth runs this at every start of Python, so it imports next to nothing.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class MemcacheFinder:
    """Finds and loads `memcache_hybrid`, unless NPUKIT_MEMCACHE=0."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "memcache_hybrid" or os.environ.get("NPUKIT_MEMCACHE") == "0":
            return None
        from importlib.machinery import ModuleSpec

        return ModuleSpec(name, self, origin=__file__)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        import npukit_memcache

        # The import system hands out whatever stands under the name when this returns.
        sys.modules[module.__name__] = npukit_memcache


def install() -> None:
    if not any(isinstance(finder, MemcacheFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, MemcacheFinder())
