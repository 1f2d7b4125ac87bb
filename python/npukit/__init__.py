"""A KV-cache store in shared memory. The processes of a host share it with no server, and
`Store.serve` adds a disk and other hosts.

>>> with Store(size="64M") as store:
...     store.put("key", b"value")
...     store.get("key")
b'value'
"""

from npukit import _workers
from npukit._core import (
    Store,
    View,
    __version__,
    create_pool,
    destroy_pool,
    group_keys,
    list_pools,
    parse_size,
)
from npukit.errors import (
    AlreadyExistsError,
    BusyError,
    ClosedError,
    CorruptError,
    DeviceError,
    Error,
    IncompatibleError,
    InvalidArgumentError,
    NoSpaceError,
    NotFoundError,
    OutOfMemoryError,
    PermissionDeniedError,
    SizeMismatchError,
    TimedOutError,
    UnreachableError,
    UnsupportedError,
)
from npukit.futures import Future
from npukit.paged import PagedBuffer
from npukit.parts import Reader, Writer
from npukit.records import (
    AgentStats,
    AgentStatus,
    ArenaStats,
    Flow,
    HostInfo,
    ModelIdentity,
    NamespaceStats,
    PoolListing,
    PoolStats,
    Replica,
    TlsFiles,
    Traffic,
)

__all__ = [
    "AgentStats",
    "AgentStatus",
    "AlreadyExistsError",
    "ArenaStats",
    "BusyError",
    "ClosedError",
    "CorruptError",
    "DeviceError",
    "Error",
    "Flow",
    "Future",
    "HostInfo",
    "IncompatibleError",
    "InvalidArgumentError",
    "ModelIdentity",
    "NamespaceStats",
    "NoSpaceError",
    "NotFoundError",
    "OutOfMemoryError",
    "PagedBuffer",
    "PermissionDeniedError",
    "PoolListing",
    "PoolStats",
    "Reader",
    "Replica",
    "SizeMismatchError",
    "Store",
    "TimedOutError",
    "TlsFiles",
    "Traffic",
    "UnreachableError",
    "UnsupportedError",
    "View",
    "Writer",
    "__version__",
    "create_pool",
    "destroy_pool",
    "group_keys",
    "list_pools",
    "parse_size",
]

_workers.install()
