"""Saves a pool as bytes, and puts it back. It knows only what docs/pool-format.md says."""

import ctypes
import json
import lzma
import mmap
import os
import secrets
import struct
from contextlib import contextmanager
from pathlib import Path

LIBC = ctypes.CDLL(None, use_errno=True)
LIBC.shmat.restype = ctypes.c_void_p
IPC_CREAT_EXCL, IPC_RMID, SHM_NORESERVE = 0o3000, 0, 0o10000

CHUNK = 4096
LABEL_BYTES = 128
ARENA_RECORDS = 8192  # Each has 32 bytes, with its segment's id at 8.


def file_of(pool):
    return Path(f"/dev/shm/npukit-{pool}.pool")


def xxh3(data):
    function = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    function.restype = ctypes.c_uint64
    return function(bytes(data), ctypes.c_size_t(len(data)))


@contextmanager
def attached(segment, size):
    address = LIBC.shmat(segment, None, 0)
    assert address != ctypes.c_void_p(-1).value, os.strerror(ctypes.get_errno())
    try:
        yield memoryview((ctypes.c_char * size).from_address(address)).cast("B")
    finally:
        LIBC.shmdt(ctypes.c_void_p(address))


def read_segment(segment):
    rows = map(str.split, Path("/proc/sysvipc/shm").read_text().splitlines())
    size = next(int(row[3]) for row in rows if row[1] == str(segment))
    usable = size - mmap.PAGESIZE  # The label has the last page.
    with attached(segment, size) as memory:
        chunks = ((at, bytes(memory[at : at + CHUNK])) for at in range(0, usable, CHUNK))
        return {
            "bytes": usable,
            "label": memory[-LABEL_BYTES:].hex(),
            "chunks": {at: chunk.hex() for at, chunk in chunks if chunk != bytes(CHUNK)},
        }


def save_pool(pool, path, keys):
    """The pool has one arena, on ordinary pages, and no client."""
    record = file_of(pool).read_bytes()
    index = read_segment(*struct.unpack_from("<i", record, 40))
    arena = read_segment(
        *struct.unpack_from("<i", bytes.fromhex(index["chunks"][ARENA_RECORDS]), 8)
    )
    image = {"file": record.hex(), "index": index, "arena": arena, "keys": keys}
    path.write_bytes(lzma.compress(json.dumps(image).encode()))


@contextmanager
def new_segment(saved, pool, pool_id, number):
    size = saved["bytes"] + -saved["bytes"] % mmap.PAGESIZE + mmap.PAGESIZE
    key = 0x4E000000 | (pool_id + number) & 0xFFFFFF
    segment = LIBC.shmget(key, ctypes.c_size_t(size), IPC_CREAT_EXCL | SHM_NORESERVE | 0o600)
    assert segment >= 0, os.strerror(ctypes.get_errno())
    label = bytearray.fromhex(saved["label"])
    struct.pack_into("<QQ", label, 8, pool_id, os.stat("/dev/shm").st_dev)
    struct.pack_into("100s", label, 28, pool.encode())
    try:
        with attached(segment, size) as memory:
            for at, chunk in saved["chunks"].items():
                memory[int(at) : int(at) + CHUNK] = bytes.fromhex(chunk)
            memory[-LABEL_BYTES:] = label
            yield segment, memory
    except BaseException:
        LIBC.shmctl(segment, IPC_RMID, None)
        raise


def restore_pool(path, pool):
    """Gives its keys. Only what names the pool, its segments and this host is changed."""
    image = json.loads(lzma.decompress(path.read_bytes()))
    pool_id = secrets.randbits(64)
    with (
        new_segment(image["index"], pool, pool_id, 0) as (index, header),
        new_segment(image["arena"], pool, pool_id, 1) as (arena, _),
    ):
        struct.pack_into("<i", header, ARENA_RECORDS + 8, arena)
        record = bytearray.fromhex(image["file"])
        struct.pack_into("<QQ", record, 16, pool_id, os.stat("/proc/self/ns/ipc").st_ino)
        struct.pack_into("<i", record, 40, index)
        struct.pack_into("<Q", record, 56, xxh3(record[:56]))
        file_of(pool).touch(0o600, exist_ok=False)
        file_of(pool).write_bytes(record)
    return image["keys"]
