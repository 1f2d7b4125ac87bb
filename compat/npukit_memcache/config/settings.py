"""Every setting of MemCache 1.0 to 1.3: its attribute, its key, its default and its range.

Those marked `used` have an effect here. The others are checked, accepted and logged.
"""

import builtins
import copy
import difflib
import logging
from collections.abc import Iterable
from typing import Any, TypeVar

import npukit

from npukit_memcache.config.kinds import (
    Address,
    Choice,
    Flag,
    NamedNumber,
    Number,
    Protocols,
    Secret,
    Setting,
    Size,
    Text,
    fault,
)

C = TypeVar("C", bound="Config")

_MIB = 1 << 20
_PROTOCOLS = "host_rdma host_urma host_tcp host_shm device_rdma device_urma device_uboe device_sdma"

_log = logging.getLogger("npukit.memcache")
_logged_as_unused: set[str] = set()


class Config:
    """What a worker's configuration and a meta service's have in common."""

    meta_service_url = Address("meta_service_url", "tcp://127.0.0.1:5000", used=True)
    log_level = Choice("log_level", "info", "debug info warn error", used=True)
    dynamic_config_enable = Flag("dynamic_config.enable", True)
    dynamic_config_interval = Number("dynamic_config.interval", 5, 1, 300)
    ubs_io_enable = Flag("ubs_io.enable", False)

    tls_enable = Flag("tls.enable", False, used=True)
    tls_ca_path = Text("tls.ca.path", used=True)
    tls_ca_crl_path = Text("tls.ca.crl.path", used=True)
    tls_cert_path = Text("tls.cert.path", used=True)
    tls_key_path = Text("tls.key.path", used=True)
    tls_key_pass_path = Text("tls.key.pass.path", used=True)
    tls_package_path = Text("tls.package.path")
    tls_decrypter_path = Text("tls.decrypter.path")

    config_store_tls_enable = Flag("config_store.tls.enable", False, used=True)
    config_store_tls_ca_path = Text("config_store.tls.ca.path", used=True)
    config_store_tls_ca_crl_path = Text("config_store.tls.ca.crl.path", used=True)
    config_store_tls_cert_path = Text("config_store.tls.cert.path", used=True)
    config_store_tls_key_path = Text("config_store.tls.key.path", used=True)
    config_store_tls_key_pass_path = Text("config_store.tls.key.pass.path", used=True)
    config_store_tls_package_path = Text("config_store.tls.package.path")
    config_store_tls_decrypter_path = Text("config_store.tls.decrypter.path")

    @classmethod
    def settings(cls) -> list[Setting[Any]]:
        members = [*vars(cls).values(), *vars(Config).values()]
        return [member for member in members if isinstance(member, Setting)]

    def validated(self: C) -> C:
        """A checked copy, which later changes to this one do not reach.

        Logs what was changed to no effect. Raises InvalidArgumentError.
        """
        checked = copy.copy(self)
        for setting in self.settings():
            try:
                setattr(checked, setting.name, setting.checked(getattr(self, setting.name)))
            except ValueError as error:
                raise npukit.InvalidArgumentError(fault(setting.name, error)) from None
        checked.check_together()
        log_unused(setting.key for setting in checked.changed() if not setting.used)
        return checked

    def changed(self) -> list[Setting[Any]]:
        return [each for each in self.settings() if getattr(self, each.name) != each.default]

    def check_together(self) -> None:
        """Raises InvalidArgumentError if settings that are each in range contradict one another."""

    def __setattr__(self, name: builtins.str, value: object) -> None:
        if not isinstance(getattr(type(self), name, None), Setting):
            names = [setting.name for setting in self.settings()]
            nearest = difflib.get_close_matches(name, names, n=1, cutoff=0)[0]
            raise AttributeError(f"{type(self).__name__} has no {name}; the nearest is {nearest}")
        super().__setattr__(name, value)

    def __repr__(self) -> builtins.str:
        lines = [f"  {s.name}: {s.shown(getattr(self, s.name))}\n" for s in self.settings()]
        return f"{type(self).__name__} {{\n{''.join(lines)}}}"

    def str(self) -> builtins.str:
        return repr(self)


class LocalConfig(Config):
    """A worker's settings, for `DistributedObjectStore.setup`."""

    dram_size = Size("local_service.dram.size", "1GB", max_tb=16, used=True)
    hcom_url = Address("local_service.hcom_url", "tcp://127.0.0.1:7000", used=True)
    config_store_url = Text("local_service.config_store_url", "tcp://127.0.0.1:6000")
    config_store_url_domain = Text("local_service.config_store_url_domain")
    protocol = Protocols("local_service.protocol", "host_rdma", _PROTOCOLS)
    world_size = Number("local_service.world_size", 256, 1, 1024)
    backend_id = Text("local_service.backend_id")
    tag = Text("local_service.tag")
    tag_op_info = Text("local_service.tag_op_info")
    hbm_size = Size("local_service.hbm.size", "0")
    max_dram_size = Size("local_service.max.dram.size", "1TB", max_tb=16)
    max_hbm_size = Size("local_service.max.hbm.size", "0")
    dram_best_effort_enabled = Flag("local_service.dram.best_effort.enabled", False)
    storage_enabled = Flag("local_service.storage.enabled", False)

    client_retry_milliseconds = Number("client.retry_milliseconds", 0, 0, 600_000)
    client_timeout_seconds = Number("client.timeout.seconds", 60, 1, 600)
    read_thread_pool_size = Number("client.read_thread_pool.size", 32, 1, 64)
    write_thread_pool_size = Number("client.write_thread_pool.size", 4, 1, 64)
    aggregate_io = Flag("client.aggregate.io", True)
    aggregate_num = Number("client.aggregate.num", 122, 1, 131_072)
    batch_chunk_size = Size("client.batch_option.chunk.size", "8MB")
    batch_chunk_count = Number("client.batch_option.chunk.count", 3, 1, 64)

    hcom_tls_enable = Flag("local_service.hcom.tls.enable", False, used=True)
    hcom_tls_ca_path = Text("local_service.hcom.tls.ca.path", used=True)
    hcom_tls_ca_crl_path = Text("local_service.hcom.tls.ca.crl.path", used=True)
    hcom_tls_cert_path = Text("local_service.hcom.tls.cert.path", used=True)
    hcom_tls_key_path = Text("local_service.hcom.tls.key.path", used=True)
    hcom_tls_key_pass_path = Text("local_service.hcom.tls.key.pass.path", used=True)
    hcom_tls_decrypter_path = Text("local_service.hcom.tls.decrypter.path")

    @property
    def dram_bytes(self) -> int:
        """What a worker lends."""
        return _rounded_up(self.dram_size, 2 * _MIB)

    def check_together(self) -> None:
        step = 1024 * _MIB if "device_" in self.protocol else 2 * _MIB
        # Left at its default, the maximum follows the size.
        max_dram = self.max_dram_size if LocalConfig.max_dram_size in self.changed() else "0"
        for medium, size, most in (
            ("dram", self.dram_size, max_dram),
            ("hbm", self.hbm_size, self.max_hbm_size),
        ):
            if 0 < _rounded_up(most, step) < _rounded_up(size, step):
                raise npukit.InvalidArgumentError(
                    f"the {medium} size, {size}, is above the max {medium} size, {most}"
                )


class MetaConfig(Config):
    """A meta service's settings, for `MetaService.setup`."""

    config_store_url = Address("meta_service.config_store_url", "tcp://127.0.0.1:6000", used=True)
    metrics_url = Address("meta_service.metrics_url", "http://127.0.0.1:8000", used=True)
    lease_ttl_ms = Number("meta.lease_ttl_ms", 10_000, 1)
    ha_enable = Flag("meta.ha.enable", False)
    backup_enable = Flag("meta.backup.enable", False)
    metrics_report_interval_seconds = Number(
        "meta_service.metrics_report_interval_seconds", 30, 0, 86_400
    )

    log_path = Text("log_path", "/var/log/memcache_hybrid")
    log_rotation_file_size = Number("log_rotation_file_size", 20, 1, 500)
    log_rotation_file_count = Number("log_rotation_file_count", 50, 1, 50)
    log_output_target = Choice("log_output_target", "file", "screen file both")

    evict_threshold_high = Number("evict_threshold_high", 90, 1, 99)
    evict_threshold_low = Number("evict_threshold_low", 80, 0, 98)  # SGLang's manual allows 0.
    defrag_evict_threshold = Number("defrag_evict_threshold", 70, 1, 99)
    evict_check_interval_seconds = Number("evict_check_interval_seconds", 5, 0, 86_400)
    evict_yield_interval = Number("evict_yield_interval", 0, 0, 100_000)
    evict_yield_duration_us = Number("evict_yield_duration_us", 100, 0, 10_000)
    lru_type = NamedNumber("meta_service.lru_type", 1, "lru sharded_lru")
    lru_shard_count = Number("meta_service.lru_shard_count", 16, 1, 1024)
    alloc_max_value_mode_enabled = Flag("meta_service.alloc.max_value_mode.enabled", False)

    storage_metadata_mode = Choice(
        "meta_service.storage.metadata_mode", "aggregated", "aggregated separated"
    )
    storage_prefetch_enabled = Flag("storage.prefetch.enabled", False)
    storage_flush_batch_limit = Number("storage.async_flush.batch_limit", 20, 8, 1024)
    storage_flush_interval_ms = Number("storage.async_flush.interval_ms", 200, 200, 1000)
    storage_pending_wait_timeout = Number("storage.pending_wait.timeout", 300, 1, 60_000)
    rewarm_dram_watermark = Number("rewarm.dram_watermark", 95, 0, 100)

    kv_events_enable = Flag("kv_events.enable", False)
    kv_events_transport_type = Number("kv_events.transport", 0, 0, 0)
    kv_events_endpoint = Text("kv_events.endpoint")
    kv_events_model_name = Text("kv_events.model_name")
    kv_events_tenant_id = Text("kv_events.tenant_id", "default")
    kv_events_block_size = Number("kv_events.block_size", 0, 0)
    kv_events_queue_capacity = Number("kv_events.queue_capacity", 65_536, 0)
    kv_events_hash_as_int = Flag("kv_events.hash_as_int", True)
    zmq_enable_curve = Flag("zmq.enable_curve", False)
    zmq_public_key = Text("zmq.public_key")
    zmq_private_key = Secret("zmq.private_key")

    metrics_tls_enable = Flag("metrics.tls.enable", False, used=True)
    metrics_tls_ca_path = Text("metrics.tls.ca.path", used=True)
    metrics_tls_ca_crl_path = Text("metrics.tls.ca.crl.path", used=True)
    metrics_tls_cert_path = Text("metrics.tls.cert.path", used=True)
    metrics_tls_key_path = Text("metrics.tls.key.path", used=True)
    metrics_tls_key_pass_path = Text("metrics.tls.key.pass.path", used=True)
    metrics_tls_package_path = Text("metrics.tls.package.path")
    metrics_tls_decrypter_path = Text("metrics.tls.decrypter.path")

    def check_together(self) -> None:
        high, low = self.evict_threshold_high, self.evict_threshold_low
        if high <= low:
            raise npukit.InvalidArgumentError(
                f"evict_threshold_high, {high}, is not above evict_threshold_low, {low}"
            )


def log_unused(keys: Iterable[str]) -> None:
    """Names each key once in the life of a process."""
    new = [key for key in keys if key not in _logged_as_unused]
    _logged_as_unused.update(new)
    if new:
        _log.warning("npukit: these MemCache settings have no effect here: %s", ", ".join(new))


def _rounded_up(size: str, step: int) -> int:
    return -(-npukit.parse_size(size) // step) * step
