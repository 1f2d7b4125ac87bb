import copy
import importlib.resources
import os
import pickle
import random
import re
from pathlib import Path

import memcache_hybrid
import npukit
import pytest
from memcache_hybrid import DistributedObjectStore, LocalConfig, MetaConfig
from npukit_memcache.config import load_local, load_meta, pool_name, settings

PACKAGED = Path(os.path.dirname(memcache_hybrid.__file__), "config")
DRAM = "ock.mmc.local_service.dram.size"
LENDS = f"{DRAM} = 2MB\n"


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch):
    monkeypatch.setattr(settings, "_logged_as_unused", set())
    yield
    DistributedObjectStore().close()


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "mmc.conf"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def local(**values):
    config = LocalConfig()
    for name, value in values.items():
        setattr(config, name, value)
    return config


def capacity():
    with npukit.Store(create=False, lend=0) as store:
        return store.stats().capacity_bytes


def test_the_packaged_files_hold_the_defaults():
    assert str(load_local(PACKAGED / "mmc-local.conf")) == str(LocalConfig())
    assert str(load_meta(PACKAGED / "mmc-meta.conf")) == str(MetaConfig())
    assert (importlib.resources.files("memcache_hybrid") / "config/mmc-meta.conf").is_file()


def test_submodules_are_not_loaded_twice(python):
    python("""
import importlib.util, os
spec = importlib.util.find_spec("memcache_hybrid")
assert os.path.isfile(os.path.dirname(spec.origin) + "/config/mmc-local.conf")
import memcache_hybrid.store, npukit_memcache.store
from memcache_hybrid._pymmc import LocalConfig
assert memcache_hybrid.store is npukit_memcache.store
assert LocalConfig is npukit_memcache.LocalConfig
assert importlib.util.find_spec("memcache_hybrid.absent") is None
""")


def test_attributes_check_their_names_and_types():
    config = local(dram_size=4 << 20, tls_enable=1)
    assert (config.dram_size, config.tls_enable) == ("4194304", True)
    assert LocalConfig().dram_size == "1GB"
    assert config.str() == str(config) == str(pickle.loads(pickle.dumps(copy.copy(config))))
    assert str(config).startswith("LocalConfig {\n") and "\n  tls_enable: true\n" in str(config)
    with pytest.raises(AttributeError, match="the nearest is dram_size"):
        config.dram_sise = "1GB"
    for name, value in [("world_size", "4"), ("tls_enable", "false"), ("protocol", 1)]:
        with pytest.raises(TypeError, match=name):
            setattr(config, name, value)


def test_a_private_key_is_never_shown(file, caplog):
    config = load_meta(file("ock.mmc.zmq.private_key = hush"))
    assert config.zmq_private_key == "***" and "hush" not in str(config) + caplog.text


@pytest.mark.parametrize(("kind", "load"), [(LocalConfig, load_local), (MetaConfig, load_meta)])
def test_any_layout_of_every_key_reads_the_same(file, kind, load):
    expected = kind()
    expected.meta_service_url, expected.log_level = "tcp://[::1]:5001", "warn"
    expected.tls_enable, expected.tls_ca_path = True, "/etc/my certs#2/a=b.pem"
    texts = {each.key: each.shown(getattr(expected, each.name)) for each in kind.settings()}
    texts.update({"ock.mmc.log_level": "WARN", "ock.mmc.meta_service.lru_type": "sharded_lru"})
    pick = random.Random(3).choice
    spaces = ["", " ", "\t", "   ", "\u3000", "\xa0"]
    for _ in range(20):
        lines = []
        for key, text in texts.items():
            quote = pick(["", "", '"', "'"])
            value = quote + text + quote + pick(["", " # a = b", "\t## 注释", " ; note"])
            lines.append(pick(spaces) + key + pick(spaces) + "=" + pick(spaces) + value)
            lines.append(pick(["", "# x = 1", f"  #{key} = 7", f";{key} = 7", "[section]"]))
        content = pick(["\n", "\r\n", "\r"]).join(lines)
        encoding = pick(["utf-8", "utf-8-sig", "utf-16"])
        assert str(load(file(content.encode(encoding)))) == str(expected)


def test_comments_may_be_in_another_encoding_but_values_may_not(file):
    commented = f"# 内存 = 大\n{DRAM} = 2MB # 内存\nock.mmc.tls.ca.path = /ca.pem # 根证书\n"
    assert str(load_local(file(commented.encode("gbk")))) == str(load_local(file(commented)))
    named = f"{LENDS}ock.mmc.tls.ca.path = /根证书/ca.pem\n"
    assert "/根证书/ca.pem" in str(load_local(file(named)))
    with pytest.raises(npukit.InvalidArgumentError, match=r"line 2: .*ca\.path .*does not decode"):
        load_local(file(named.encode("gbk")))
    with pytest.raises(npukit.InvalidArgumentError, match="does not decode as UTF-16"):
        load_local(file(named.encode("utf-16") + b"\n"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ock.mmc.tls_enable = true", "could leave TLS off; the nearest is ock.mmc.tls.enable"),
        ("ock.mmc.tsl.enable = 1", "the nearest is ock.mmc.tls.enable"),
        ("ock.mmc.ssl.enable = true", "the nearest is ock.mmc.tls.enable"),
        ("ok.mmc.tls.enable = true", "the nearest is ock.mmc.tls.enable"),
        ("OCK.MMC.TLS.ENABLE = true", "the nearest is ock.mmc.tls.enable"),
        ("tls.enable = true", "the nearest is ock.mmc.tls.enable"),
        ("tls_enable = true", "could leave TLS off"),
        ("hcom.tls.enable = true", "could leave TLS off"),
        ("ock.mmc.local_service.hcom.enable = true", "could leave TLS off"),
        ("ock.mmc.ca.crl.path = /etc/revoked.pem", "the nearest is ock.mmc.tls.ca.crl.path"),
        ("ock.mmc.tls_enable: true", "could leave TLS off"),
        ("OCK.MCC.TLS.ENABLE true", "could leave TLS off"),
        ("ock.mmc.hcom.tls.enabled = true", "could leave TLS off"),
        ("ock.mmc.tls.crl.path = /etc/revoked.pem", "the nearest is ock.mmc.tls.ca.crl.path"),
        ("ock.mmc.local_service.max.dram.size = 17TB", "at most 16 TB"),
        ("ock.mmc.local_service.world_size = 1025", "is 1025, not 1 to 1024"),
        ("ock.mmc.local_service.world_size =", "is '', not a whole number"),
        ("ock.mmc.tls.enable = yes", "is 'yes', not true or false"),
        ("ock.mmc.meta_service_url = tcp://10.0.0.1", "not an address such as"),
        ("ock.mmc.meta_service_url = tcp://10.0.0.1:70000", "not an address such as"),
        ("ock.mmc.local_service.hcom_url = tcp://[::1:7000", "not an address such as"),
        ("ock.mmc.local_service.hbm.size = 1,5GB", "'1,5GB' is not a size"),
        (f"{DRAM} = 2MB", "is set twice, first in line 1"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(file, line, cause):
    path = file(f"{LENDS}\n{line}\n")
    with pytest.raises(npukit.InvalidArgumentError) as raised:
        load_local(path)
    assert str(raised.value).startswith(f"{path}, line 3: ") and cause in str(raised.value)


@pytest.mark.parametrize(
    ("load", "content", "cause"),
    [
        (load_local, f"{DRAM} = 2GB\nock.mmc.local_service.max.dram.size = 1GB", "above the max"),
        (load_meta, "ock.mmc.tls.enable: true", "has no '=', and skipping it could leave TLS off"),
        (load_meta, "ock.mmc.evict_threshold_high = 80", "is not above evict_threshold_low"),
        (load_meta, b"\x7fELF\2\1\1\0", "is not text"),
        (load_meta, "".join(f"k{n} = 1\n" for n in range(1001)), "limit of 1000 settings"),
        (load_meta, "#" * (2 << 20), "is over 1 MiB"),
    ],
    ids=["sizes", "tls", "thresholds", "binary", "many", "large"],
)
def test_a_bad_file_is_refused(file, load, content, cause):
    with pytest.raises(npukit.InvalidArgumentError, match=f"mmc.conf.*{cause}"):
        load(file(content))


@pytest.mark.parametrize(
    ("line", "nearest"),
    [
        ("ock.mmc.local_service.dram_size = 1GB", DRAM),
        ("ock.mmc.loglevel = info", "ock.mmc.log_level"),
        ("ok.mmc.meta_service_url = tcp://a:1", "ock.mmc.meta_service_url"),
        ("OCK.MMC.LOG_LEVEL = info", "ock.mmc.log_level"),
        ("ock.mmc.local_service.storage.size = 512GB", "ock.mmc.local_service."),
        ("ock.mmc.meta.lease_ttl_s = 5", "ock.mmc.meta.lease_ttl_ms"),
        ("ock.mmc.ssd.enable = true", "ock.mmc."),
        ("ock.mmc.metrics.enable = true", "ock.mmc."),
        ("ock.mmc.zmq.tls.enable = false  # It turns nothing on.", "ock.mmc."),
        ("ock.mmc.local_service.protocol = host_tcp:devise_rdma", "device_rdma"),
    ],
)
def test_an_unknown_key_or_protocol_gets_one_warning(file, caplog, line, nearest):
    assert load_local(file(f"{LENDS}{line}\n")).dram_size == "2MB"
    (warning,) = [message for message in caplog.messages if "unknown" in message]
    assert line.split()[0] in warning and f"the nearest is {nearest}" in warning


def test_a_worker_starts_with_a_newer_releases_file(file, monkeypatch, caplog):
    path = file(f"""{LENDS}
        ock.mmc.local_service.max.dram.size = 2048GB
        ock.mmc.local_service.protocol = device_urma:HOST_RDMA
        ock.mmc.local_service.role = writer
    """)
    monkeypatch.setenv("MMC_LOCAL_CONFIG_PATH", str(path))
    assert DistributedObjectStore().init(0) == 0 and capacity() == 2 << 20
    assert caplog.text.count("unknown") == 1
    assert load_local(file(f"{DRAM} = 2TB")).dram_bytes == 2 << 40


def test_settings_without_effect_are_logged_once(file, caplog):
    unused = ["ock.mmc.local_service.world_size", "ubsio.disk.path", "ock.mmc.meta.lease_ttl_ms"]
    path = file(LENDS + "ock.mmc.log_level = debug\n" + "".join(f"{key} = 8\n" for key in unused))
    for _ in range(2):
        load_local(path).validated()
    assert [message.split("here: ")[1] for message in caplog.messages] == [", ".join(unused)]


def test_a_setting_without_an_equals_sign_is_pointed_out(file, caplog):
    assert load_meta(file("\nock.mmc.log_level: debug")).log_level == "info"
    assert "line 2 is skipped" in caplog.text


def test_an_edited_file_in_memcaches_package_stands_in_for_ours(tmp_path, monkeypatch):
    theirs = tmp_path / "memcache_hybrid/config/mmc-local.conf"
    theirs.parent.mkdir(parents=True)
    theirs.write_text(f"{DRAM} = 40GB")
    (tmp_path / "mmc-local.conf").write_text(f"{DRAM} = 1GB")
    monkeypatch.syspath_prepend(tmp_path)
    assert load_local(PACKAGED / "mmc-local.conf").dram_size == "40GB"
    assert load_local(tmp_path / "mmc-local.conf").dram_size == "1GB"


def test_pool_names_stay_as_released():
    assert pool_name("tcp://127.0.0.1:5000") == f"user-{os.geteuid()}-127-0-0-1-5000-5aa563d9"


def test_setup_replaces_the_file_until_close(file, monkeypatch, caplog):
    monkeypatch.setenv("MMC_LOCAL_CONFIG_PATH", str(file(LENDS)))
    client, config = DistributedObjectStore(), local(dram_size="3MB", protocol="HOST_TCP")
    assert client.setup(config) == 0
    config.dram_size = "64MB"
    assert client.setup(config) == 0
    assert client.init(0) == 0 and capacity() == 4 << 20
    assert caplog.text.count("ock.mmc.local_service.protocol") == 1
    client.close()
    assert client.init(0) == 0 and capacity() == 2 << 20


def test_a_refused_setup_leaves_room_for_another(caplog):
    client = DistributedObjectStore()
    assert client.setup(local(world_size=0)) == -3000
    assert "world_size is 0, not 1 to 1024" in caplog.text
    with pytest.raises(TypeError, match="LocalConfig"):
        client.setup(MetaConfig())
    assert client.setup(config=local(dram_size=2 << 20)) == 0
    assert client.init(0) == 0 and capacity() == 2 << 20


def test_the_example_in_the_manual_runs(python, root):
    page = (root / "docs/memcache-config.md").read_text()
    python(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
