"""Mooncake Store's released wheel over TCP, its one transport that needs no special hardware."""

import importlib
from functools import partial

from bench.harness.client import Client, require_success
from bench.harness.options import MIB
from bench.peers.peer import Peer

_VERSION = "0.3.13.post1"
_PORT = 50051


def _connect(lend: int) -> Client:
    store = importlib.import_module("mooncake.store").MooncakeDistributedStore()
    result = store.setup(
        local_hostname="127.0.0.1",
        metadata_server="P2PHANDSHAKE",
        global_segment_size=lend,
        local_buffer_size=16 * MIB,
        protocol="tcp",
        rdma_devices="",
        master_server_addr=f"127.0.0.1:{_PORT}",
    )
    require_success("setup", [result])
    return Client(
        put_pieces=store.batch_put_from_multi_buffers,
        get_pieces=store.batch_get_into_multi_buffers,
        exists=store.batch_is_exist,
        get=store.get,
        put_values=store.put_batch,
        register=store.register_buffer,
        clear=partial(store.remove_all, force=True),
    )


MOONCAKE = Peer(
    name=f"Mooncake {_VERSION}",
    folder="mooncake",
    requirements=[f"mooncake-transfer-engine-non-cuda=={_VERSION}"],
    server=[
        "{bin}/mooncake_master",
        "--rpc_address=127.0.0.1",
        f"--rpc_port={_PORT}",
        "--metrics_host=127.0.0.1",
    ],
    ports=[_PORT],
    connect=_connect,
    # Its fastest setting: the owner copies by memcpy, not through a socket to itself.
    environment={"MC_STORE_MEMCPY": "1"},
)
