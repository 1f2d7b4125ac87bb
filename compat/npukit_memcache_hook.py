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

_THEIRS = "memcache_hybrid"
_OURS = "npukit_memcache"


class MemcacheFinder:
    """Finds and loads `memcache_hybrid` and its submodules, unless NPUKIT_MEMCACHE=0."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != _THEIRS or os.environ.get("NPUKIT_MEMCACHE") == "0":
            return None
        from importlib.machinery import ModuleSpec
        from importlib.util import find_spec

        ours = find_spec(_OURS + name.removeprefix(_THEIRS))
        if ours is None:
            return None
        # Scripts find the config folder through the spec, without importing.
        spec = ModuleSpec(name, self, origin=ours.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = ours.submodule_search_locations
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        from importlib import import_module

        # The import system hands out whatever stands under the name when this returns. A second
        # copy of a module would hold a second client.
        sys.modules[module.__name__] = import_module(_OURS + module.__name__.removeprefix(_THEIRS))


def install() -> None:
    if not any(isinstance(finder, MemcacheFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, MemcacheFinder())
