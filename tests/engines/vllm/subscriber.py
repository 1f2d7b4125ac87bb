"""A subscriber to an engine's KV events."""

import msgspec
import zmq
from support.processes import wait_for
from vllm.distributed.kv_events import AllBlocksCleared, BlockRemoved, KVEventBatch


class Subscriber:
    """Keeps what a router would: each medium's blocks, with all that their events said."""

    def __init__(self, endpoint):
        self.socket = zmq.Context.instance().socket(zmq.SUB)
        self.socket.subscribe(b"")
        self.socket.connect(endpoint)
        self.mediums = {"GPU": {}, "CPU": {}, "STORAGE": {}}

    def blocks(self, medium="CPU"):
        while self.socket.poll(0):
            batch = msgspec.msgpack.decode(self.socket.recv_multipart()[2], type=KVEventBatch)
            assert batch.data_parallel_rank == 0
            for event in batch.events:
                self._apply(event)
        return self.mediums[medium]

    def wait_for(self, cpu, storage=0):
        wait_for(lambda: (len(self.blocks()), len(self.blocks("STORAGE"))) == (cpu, storage))

    def _apply(self, event):
        if isinstance(event, AllBlocksCleared):
            self.mediums = {medium: {} for medium in self.mediums}
            return
        known = self.mediums[event.medium]
        for at, block in enumerate(event.block_hashes):
            if isinstance(event, BlockRemoved):
                del known[event.group_idx, block]
                continue
            assert event.medium == "GPU" or (event.group_idx, block) not in known
            fields = msgspec.structs.asdict(event)
            ahead = fields.get("lookahead_token_ids")
            known[event.group_idx, block] = fields | {
                "medium": None,
                "block_hashes": block,
                "parent_block_hash": [event.parent_block_hash, *event.block_hashes][at],
                "token_ids": event.token_ids[at * event.block_size :][: event.block_size],
                "extra_keys": event.extra_keys[at],
                "lookahead_token_ids": ahead and ahead[at],
            }
