"""The calls of SGLang's cache controller. They come from several threads, and use host memory."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn, TypeAlias

import torch
from sglang.srt.mem_cache.hicache_storage import (
    HiCacheStorage,
    HiCacheStorageConfig,
    HiCacheStorageExtraInfo,
    PoolName,
    PoolTransfer,
    PoolTransferResult,
)
from sglang.srt.mem_cache.memory_pool_host import LogicalHostPool

import npukit
from npukit.connectors import namespaces
from npukit.connectors.keys import digest
from npukit.connectors.namespaces import EngineIdentity
from npukit.connectors.options import check_options
from npukit.connectors.sglang.identity import process
from npukit.connectors.sglang.pages import Pages, servable_lengths

_log = logging.getLogger(__name__)

_OPTIONS = ("pool", "size", "lend", "namespace")
_SGLANGS_OPTIONS = ("allocator", "backend_name", "class_name", "interface_v1", "module_path")
_WRITER_TIMEOUT_SECONDS = 1.0  # A save that waits holds the server's pages.
_REMEMBERED_REQUESTS = 4096

_Info: TypeAlias = HiCacheStorageExtraInfo | None
_Copy = Callable[[Pages, npukit.Store, list[str], torch.Tensor], list[bool]]


def _options(settings: Mapping[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in settings.items() if name not in _SGLANGS_OPTIONS}
    check_options(options, _OPTIONS, "npukit's back end")
    return options


class NpukitStorage(HiCacheStorage):  # type: ignore[misc]
    """A failure of the store is a miss, or a page that is not saved."""

    rank_keyed_mha_drafts = True

    def __init__(self, config: HiCacheStorageConfig, _: object = None) -> None:
        options = _options(config.extra_config)
        config.extra_config["interface_v1"] = 1  # The controller reads it next, for zero copy.
        self._config = config
        self._pools: dict[str, Pages] = {}
        self._warned: set[type] = set()
        self._counted: dict[str, None] = {}
        self._store = npukit.Store(**options, keep=True, timeout=_WRITER_TIMEOUT_SECONDS)
        is_named = namespaces.is_named(options.get("namespace"))
        self._named = self._store.namespace_name if is_named else None
        self._space = self._store.namespace(self._store.namespace_name)
        self._identity = EngineIdentity("", {})
        self._prefix = ""

    def register_mem_pool_host(self, host_pool: Any) -> None:  # noqa: ANN401
        super().register_mem_pool_host(host_pool)
        self.register_mem_host_pool_v2(host_pool, PoolName.KV)
        process.follow(self._config, host_pool, self._work_as)
        _log.info("npukit: caching in the namespace %s", self._space.namespace_name)

    def register_mem_host_pool_v2(self, host_pool: object, host_pool_name: str) -> None:
        # DeepSeek V4's main pool only numbers the pages. Its side pools hold the data.
        if not isinstance(host_pool, LogicalHostPool):
            self._pools[host_pool_name] = Pages(str(host_pool_name), host_pool, self._config)

    def batch_exists(self, keys: list[str], extra_info: _Info = None) -> int:
        return int(self.batch_exists_v2(keys, None, extra_info).kv_hit_pages)

    def batch_exists_v2(
        self,
        keys: list[str],
        pool_transfers: list[PoolTransfer] | None = None,
        extra_info: _Info = None,
    ) -> PoolTransferResult:
        try:
            result = self._look_up(keys, pool_transfers or [])
            self._count(extra_info, len(keys), result.kv_hit_pages)
        except npukit.Error as error:
            self._warn_once(error)
            return PoolTransferResult(0, {}, [])
        return result

    def batch_get_v1(
        self, keys: list[str], host_indices: torch.Tensor, extra_info: _Info = None
    ) -> list[bool]:
        return self._copy(Pages.load, PoolName.KV, keys, host_indices)

    def batch_set_v1(
        self, keys: list[str], host_indices: torch.Tensor, extra_info: _Info = None
    ) -> list[bool]:
        return self._copy(Pages.save, PoolName.KV, keys, host_indices)

    def batch_get_v2(
        self, transfers: list[PoolTransfer], extra_info: _Info = None
    ) -> dict[str, list[bool]]:
        return self._copy_each(Pages.load, transfers)

    def batch_set_v2(
        self, transfers: list[PoolTransfer], extra_info: _Info = None
    ) -> dict[str, list[bool]]:
        return self._copy_each(Pages.save, transfers)

    def exists(self, key: str) -> bool:
        return self.batch_exists([key]) == 1

    def get(self, *arguments: object, **keywords: object) -> NoReturn:
        raise npukit.UnsupportedError("npukit's back end has only SGLang's zero-copy calls")

    batch_get = batch_set = set = get

    def clear(self) -> None:
        """Takes the pages of this model only."""
        space, was_private = self._space, self._identity.deployment
        if namespaces.is_own(space.namespace_name, self._identity):
            space.clear()
        elif not namespaces.remove_keys(space, self._prefix):
            error = namespaces.left_elsewhere(space)
            process.forget_blocks()
            if not was_private:
                raise error

    def close(self) -> None:
        process.unfollow(self._work_as)
        namespaces.close_namespace(self._space, self._identity)
        self._store.close()

    def _work_as(self, identity: EngineIdentity) -> None:
        # An update can fail in one data-parallel group and not in another.
        group = self._config.dp_rank if identity.changes else None
        self._identity, self._prefix = identity, digest(identity.digest, group)[:16]
        with suppress(npukit.Error):  # The keys name the weights in the old namespace too.
            old = self._space
            self._space = namespaces.open_namespace(self._store, identity, self._named)
            old.close()

    def _look_up(self, hashes: list[str], transfers: list[PoolTransfer]) -> PoolTransferResult:
        if main := self._pools.get(PoolName.KV):
            count = self._space.longest_prefix(main.keys(self._prefix, hashes)) // main.parts
        else:
            count = len(hashes) if transfers else 0
        # A window or a state that serves one length need not serve a shorter one.
        lengths, longest = {*range(1, count + 1)}, {PoolName.KV: count}
        for transfer in transfers if count else ():
            pages = self._pools[transfer.name]
            stored = self._space.exists_batch(pages.keys(self._prefix, hashes[:count]))
            servable = servable_lengths(transfer, pages.whole(stored))
            longest[transfer.name] = max(servable, default=0)
            lengths &= servable
        return PoolTransferResult(max(lengths, default=0), longest, sorted(lengths))

    def _count(self, info: _Info, asked: int, found: int) -> None:
        """Every rank looks a request up, and may do so again."""
        config = self._config
        request = (getattr(info, "extra_info", None) or {}).get("request_id")
        if config.tp_rank or config.pp_rank or config.attn_cp_rank:
            return
        if request in (None, "__storage_hit_query__") or request in self._counted:
            return
        self._counted[request] = None
        if len(self._counted) > _REMEMBERED_REQUESTS:
            del self._counted[next(iter(self._counted))]
        page_size = self.mem_pool_host.page_size
        self._space.count_tokens(asked * page_size, found * page_size)

    def _copy_each(self, copy: _Copy, transfers: list[PoolTransfer]) -> dict[str, list[bool]]:
        results: dict[str, list[bool]] = {}
        for transfer in transfers:
            done = self._copy(copy, transfer.name, transfer.keys or [], transfer.host_indices)
            results.setdefault(transfer.name, []).extend(done)
        return results

    def _copy(
        self, copy: _Copy, name: str, hashes: Sequence[str], indices: torch.Tensor
    ) -> list[bool]:
        if not hashes or (name == PoolName.KV and name not in self._pools):
            return [True] * len(hashes)
        pages = self._pools[name]
        keys = pages.keys(self._prefix, hashes)
        try:
            return copy(pages, self._space, keys, indices)
        except npukit.Error as error:
            self._warn_once(error)
            return [False] * len(hashes)

    def _warn_once(self, error: npukit.Error) -> None:
        if type(error) not in self._warned:
            self._warned.add(type(error))
            _log.warning("npukit: some pages are not cached: %s", error)
