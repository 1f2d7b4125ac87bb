import npukit
import pytest
from memcache_hybrid import DistributedObjectStore, LocalConfig

NOWHERE = "redis://127.0.0.1:1"


def wanting_tls():
    config = LocalConfig()
    config.meta_service_url, config.hcom_tls_enable = "127.0.0.1:1", True
    config.hcom_tls_ca_path = config.hcom_tls_cert_path = config.hcom_tls_key_path = "absent.pem"
    client = DistributedObjectStore()
    assert client.setup(config) == 0
    return client


def test_a_worker_that_wants_tls_stays_out_of_a_pool_that_is_served_in_clear(store, caplog):
    store.serve(cluster=NOWHERE)
    client = wanting_tls()
    assert client.init(0) == -1 and "serves it without" in caplog.text
    assert client.put("key", b"value") == -3019 and store.stats().clients == 1
    client.close()


def test_no_agent_serves_in_clear_after_such_a_worker(store):
    client = wanting_tls()
    assert client.init(0) == 0
    client.close()
    with pytest.raises(npukit.IncompatibleError, match="needs TLS too"):
        store.serve(cluster=NOWHERE)
