"""Saves that are under way. Each holds its blocks, which vLLM may free while a request runs."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count

from vllm.v1.core.block_pool import BlockPool
from vllm.v1.request import Request

from npukit.connectors.vllm.messages import Transfer


@dataclass
class Save:
    request: Request
    transfer: Transfer
    workers_left: int
    is_stored: bool = True  # No worker has dropped its parts.


class Saves:
    def __init__(self, pool: BlockPool, workers: int) -> None:
        self._pool, self._workers = pool, workers
        self._numbers = count()
        self._saves: dict[int, Save] = {}

    def __bool__(self) -> bool:
        return bool(self._saves)

    def start(self, request: Request, transfer: Transfer) -> int:
        """Gives the number by which the workers report it."""
        self._pool.touch([self._pool.blocks[block.id] for block in transfer.blocks])
        number = next(self._numbers)
        self._saves[number] = Save(request, transfer, self._workers)
        return number

    def end(self, answers: Iterable[tuple[int, bool]]) -> list[Save]:
        """Gives those that every worker has now ended, and lets their blocks go."""
        ended = []
        for number, is_stored in answers:
            save = self._saves[number]
            save.is_stored &= is_stored
            save.workers_left -= 1
            if not save.workers_left:
                ended.append(self._saves.pop(number))
        ids = [block.id for save in ended for block in save.transfer.blocks]
        # From the last, so that vLLM evicts a prefix's tail first.
        self._pool.free_blocks([self._pool.blocks[id] for id in reversed(ids)])
        return ended

    def will_free_blocks(self) -> bool:
        holds = Counter(b.id for save in self._saves.values() for b in save.transfer.blocks)
        return any(self._pool.blocks[id].ref_cnt == held for id, held in holds.items())
