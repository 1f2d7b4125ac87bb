"""Where the pages of SGLang's host pools lie, and which prefixes a pool's stored pages serve."""

from collections.abc import Sequence
from typing import Any

import torch
from sglang.srt.mem_cache.hicache_storage import (
    HiCacheStorageConfig,
    PoolHitPolicy,
    PoolName,
    PoolTransfer,
    l3_page_span,
)
from sglang.srt.mem_cache.pool_host.mha import MHATokenToKVPoolHost
from sglang.srt.mem_cache.pool_host.mla import MLATokenToKVPoolHost

import npukit
from npukit.connectors.keys import part_suffix

Pieces = list[tuple[int, int]]


class Pages:
    """One rank's host pool. A page is one value, or one for each share of `tp_lcm_size`."""

    def __init__(self, name: str, pool: Any, config: HiCacheStorageConfig) -> None:  # noqa: ANN401
        if hasattr(pool, "owned_storage_pages"):
            raise npukit.UnsupportedError("npukit does not support --enable-kv-cache-sharding")
        self._name, self._pool, self._slots = name, pool, l3_page_span(pool)
        parts = config.tp_lcm_size // config.tp_size if config.should_split_heads else 1
        can_split = type(pool) is MHATokenToKVPoolHost and pool.head_num % parts == 0
        self.parts = parts = parts if can_split else 1
        try:
            sizes = [size for _, size in self._page(0)[0]]
            self._buffers = self._describe()
        except Exception as error:
            raise npukit.UnsupportedError(
                f"npukit cannot address the pages of SGLang's {name} pool: {error}"
            ) from error

        # Beside latent attention, which all ranks hold alike, these are still divided.
        is_divided = name == PoolName.MAMBA or isinstance(pool, MHATokenToKVPoolHost)
        is_replicated = config.is_rank_replicated and not is_divided
        rank, ranks = (0, 1) if is_replicated else (config.tp_rank, config.tp_size)
        traits = [getattr(pool, trait, None) for trait in ("layout", "dtype", "storage_format_tag")]
        whole = name, type(pool).__name__, traits, sizes, config.pp_rank, config.attn_cp_rank
        self._suffixes = [part_suffix(whole, rank * parts + i, ranks * parts) for i in range(parts)]

    def keys(self, prefix: str, hashes: Sequence[str]) -> list[str]:
        return [f"{prefix}{page}{suffix}" for page in hashes for suffix in self._suffixes]

    def load(self, space: npukit.Store, keys: list[str], indices: torch.Tensor) -> list[bool]:
        """Gives a result for each page."""
        if blocks := self._blocks(keys, indices):
            return self.whole(space.get_blocks(keys, *blocks))
        return self.whole(space.get_into_batch(keys, self._pieces(indices)))

    def save(self, space: npukit.Store, keys: list[str], indices: torch.Tensor) -> list[bool]:
        if blocks := self._blocks(keys, indices):
            space.put_blocks(keys, *blocks)
        else:
            space.put_batch(keys, self._pieces(indices))
        return [True] * (len(keys) // self.parts)

    def _blocks(
        self, keys: list[str], indices: torch.Tensor
    ) -> tuple[list[npukit.PagedBuffer], list[int]] | None:
        """Gives each key's buffer and block, or None if SGLang is to be asked for addresses."""
        pages = len(keys) // self.parts
        if len(indices) != pages * self._slots:
            raise npukit.InvalidArgumentError(
                f"{len(indices)} slots of the {self._name} pool are not {pages} pages"
            )
        starts = indices[:: self._slots].tolist()
        if not self._buffers or any(start % self._slots for start in starts):
            return None
        return self._buffers * pages, [s // self._slots for s in starts for _ in self._buffers]

    def _describe(self) -> list[npukit.PagedBuffer]:
        """Gives a buffer for each part, if the pool's pages lie at fixed steps in its tensors."""
        pool = self._pool
        # Other classes may move a page, as the unified pool does.
        if type(pool) not in (MHATokenToKVPoolHost, MLATokenToKVPoolHost) or pool.page_num < 2:
            return []
        tensors = [held for held in vars(pool).values() if isinstance(held, torch.Tensor)]
        buffers = []
        for part in zip(*map(self._page, (0, 1, pool.page_num - 1)), strict=True):
            layers = [_layer(tensors, pool.page_num, *run) for run in zip(*part, strict=True)]
            views = [layer for layer in layers if layer is not None]
            if len(views) < len(layers):
                return []
            buffers.append(npukit.PagedBuffer(views, as_addresses=True))
        return buffers

    def _page(self, page: int) -> list[Pieces]:
        return self._pieces(torch.arange(self._slots) + page * self._slots)

    def _pieces(self, indices: torch.Tensor) -> list[Pieces]:
        """The memory of each of the values that `keys` names."""
        if self.parts > 1:
            addresses, sizes = self._pool.get_split_heads_page_buffer_meta(indices, self.parts)
        else:
            addresses, sizes = self._pool.get_page_buffer_meta(indices)
        pieces = list(zip(_flat(addresses), _flat(sizes), strict=True))
        each = len(pieces) // (len(indices) // self._slots * self.parts)
        return [pieces[start : start + each] for start in range(0, len(pieces), each)]

    def whole(self, results: Sequence[bool]) -> list[bool]:
        """Gives a result for each page, from those of its values."""
        return [all(results[i : i + self.parts]) for i in range(0, len(results), self.parts)]


def _layer(
    tensors: list[torch.Tensor],
    pages: int,
    first: tuple[int, int],
    second: tuple[int, int],
    last: tuple[int, int],
) -> torch.Tensor | None:
    """Views one piece of every page, if one of the tensors holds them at a fixed step."""
    address, size = first
    step = second[0] - address
    if not 0 < size <= step or last != (address + step * (pages - 1), size):
        return None
    for storage in (tensor.untyped_storage() for tensor in tensors if tensor.device.type == "cpu"):
        if storage.data_ptr() <= address and sum(last) <= storage.data_ptr() + storage.nbytes():
            memory = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
            return memory.as_strided((pages, size), (step, 1), address - storage.data_ptr())
    return None


def _flat(numbers: Sequence[int | list[int]]) -> list[int]:
    """A quantised pool lists each tensor together with its scales."""
    return [n for item in numbers for n in (item if isinstance(item, list) else [item])]


def servable_lengths(transfer: PoolTransfer, stored: Sequence[bool]) -> set[int]:
    """The numbers of pages after which a request can go on, as far as this pool is concerned."""
    lengths: set[int] = set()
    if transfer.hit_policy == PoolHitPolicy.TRAILING_PAGES:
        window, run = max(1, len(transfer.keys or ())), 0
        for length, is_stored in enumerate(stored, 1):
            run = run + 1 if is_stored else 0
            if run >= min(window, length):
                lengths.add(length)
        return lengths
    # A compressed block of several pages is stored under the key of its last.
    steps = {PoolHitPolicy.ALL_PAGES: 1, PoolHitPolicy.BLOCK_GROUPS: max(1, transfer.block_pages)}
    step = steps[transfer.hit_policy]
    for length in range(step, len(stored) + 1, step):
        if not stored[length - 1]:
            break
        lengths.add(length)
    return lengths
