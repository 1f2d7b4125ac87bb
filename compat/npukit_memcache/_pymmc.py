"""The name of MemCache's extension module, for code that imports its classes from there."""

from npukit_memcache import *  # noqa: F403
