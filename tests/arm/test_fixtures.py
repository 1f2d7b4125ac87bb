"""The Arm command opens what a release wrote on x86-64. `./run test arm` runs this."""

import subprocess
import tarfile

import npukit
import pytest
from compatibility.contents import DISK_SIZES, FIXTURES, POOL_SIZES, values
from compatibility.segments import restore_pool


@pytest.mark.parametrize("saved", sorted(FIXTURES.glob("pool-*")), ids=lambda path: path.name)
def test_a_saved_pool_opens_and_goes_on_working(saved, pool, cli):
    expected = values({key: POOL_SIZES[key] for key in restore_pool(saved, pool)})
    assert sorted(cli("keys").stdout.decode().splitlines()) == sorted(expected)
    for key in ("scattered", "empty", "键/ü", max(expected, key=len)):
        assert cli("get", key).stdout == expected[key]

    added = values({"添加": 50_000})
    cli("remove", "scattered")
    cli("put", "添加", "-", stdin=added["添加"])
    cli("check")
    with npukit.Store(create=False) as store:
        assert store.get("添加") == added["添加"]
        assert store.check() == []


@pytest.mark.parametrize("saved", sorted(FIXTURES.glob("disk-*")), ids=lambda path: path.name)
def test_a_saved_disk_folder_is_served_whole(saved, tmp_path, cli):
    with tarfile.open(saved) as archive:
        for member in archive:
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    (tmp_path / "npukit.lock").write_text(" ")  # With feigned pages, QEMU cannot map an empty file.
    expected = values(DISK_SIZES)
    command = [cli.program, "serve", "--size", "2M", "--disk", tmp_path, "--disk-size", "4M"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as agent:
        try:
            assert agent.stdout.readline()
            with npukit.Store(create=False) as store:
                assert store.get_batch(expected) == list(expected.values())
                assert store.exists_batch(["erased", "removed later"]) == [False, False]
                assert store.agent_status().stats.disk_damaged == 0
        finally:
            agent.terminate()
