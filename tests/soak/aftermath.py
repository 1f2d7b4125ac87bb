"""What must hold once the load has stopped. The surviving clients are still attached."""

import values
from support.processes import wait_for

_BATCH = 500


def _batches(soak):
    """Of every key that the run can have used."""
    end = values.oldest_key(soak.began) + values.WINDOW
    for first in range(0, end, _BATCH):
        numbers = range(first, first + _BATCH)
        yield numbers, [values.name_of(number) for number in numbers]


def _settle(readings, expected):
    try:
        wait_for(lambda: readings() == expected)
    except AssertionError:
        assert readings() == expected


def check_nothing_is_held(soak):
    soak.cluster.wait_until_joined(*soak.hosts)
    for host in soak.hosts:
        assert host.store.check() == []
    # Each has its two clients, its agent, and this process.
    stats = [host.store.stats for host in soak.hosts]
    _settle(lambda: [(now().pinned_objects, now().clients) for now in stats], [(0, 4)] * 3)


def check_what_is_listed_can_be_read(soak):
    """Reading from a disk evicts, so a key may go meanwhile. It may not stay and be unreadable."""
    read = 0
    for index, (numbers, keys) in enumerate(_batches(soak)):
        store = soak.hosts[index % 3].store
        for number, key, is_listed in zip(numbers, keys, store.exists_batch(keys), strict=True):
            if is_listed and (data := store.get(key)) is not None:
                assert values.fault_in(number, data) is None
                read += 1
            elif is_listed:
                _settle(lambda: key in store and store.get(key) is None, False)  # noqa: B023
    assert read > 0


def check_no_key_is_stuck(soak):
    """Each can be removed everywhere, put anew on every host, and read from another."""
    stores = [host.store for host in soak.hosts]
    for _, keys in _batches(soak):
        for writer, reader in zip(stores, stores[1:] + stores[:1], strict=True):
            reader.remove_batch(keys)
            _settle(lambda: any(any(store.exists_batch(keys)) for store in stores), False)  # noqa: B023
            fresh = [f"{writer.pool} {key}".encode() for key in keys]
            writer.put_batch(keys, fresh)
            _settle(lambda: reader.get_batch(keys), fresh)  # noqa: B023
        stores[0].remove_batch(keys)


def check_all_room_has_come_back(soak):
    def leftovers(host):
        stats, agent = host.store.stats(), host.stats
        used = stats.capacity_bytes - stats.free_bytes
        return stats.objects, used, agent.disk_objects, agent.listed_keys

    _settle(lambda: [leftovers(host) for host in soak.hosts], [(0, 0, 0, 0)] * 3)
    idle_keys = soak.directory.idle_keys
    _settle(lambda: max(idle_keys, soak.directory.count_keys()), idle_keys)
    for host in soak.hosts:
        assert host.store.check() == []
