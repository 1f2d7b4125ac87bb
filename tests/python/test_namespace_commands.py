"""Namespaces in the `npukit store` commands."""

import dataclasses
import json
import subprocess

import pytest
from support.cluster import fill, numbered, open_memcache, wait_to_find
from support.memcache import key_info
from support.processes import wait_for

MIB = 1 << 20


@pytest.fixture
def ask(cli):
    return lambda *words, **options: json.loads(cli(*words, "--json", **options).stdout)


@pytest.fixture
def spaces(store):
    """Each of them has `key`, with its own name as the value."""
    opened = {name: store.namespace(name) for name in ("a", "b", "default")}
    for name, space in opened.items():
        space.put("key", name.encode())
    yield opened
    for space in opened.values():
        space.close()


def holders(spaces):
    return [name for name, space in spaces.items() if space.keys()]


def test_key_commands_work_in_the_namespace_named(cli, spaces, monkeypatch):
    cli("put", "new", "--namespace", "a", stdin=b"value")
    assert cli("keys", "--namespace", "a").stdout == b"key\nnew\n"
    assert b"in namespace 'b'" in cli("get", "new", "--namespace", "b", status=1).stderr
    assert cli("get", "key").stdout == b"default"
    monkeypatch.setenv("NPUKIT_NAMESPACE", "b")
    assert cli("get", "key").stdout == b"b"
    assert cli("get", "key", "--namespace", "a").stdout == b"a"
    cli("remove", "key")
    assert holders(spaces) == ["a", "default"]


@pytest.mark.parametrize(
    ("line", "removed", "left"),
    [
        ("namespace clear a", 1, ["b", "default"]),
        ("namespace clear default --local", 1, ["a", "b"]),
        ("namespace clear absent", 0, ["a", "b", "default"]),
        ("remove --all --namespace a", 1, ["b", "default"]),
        ("remove --all --namespace default", 1, ["a", "b"]),
        ("remove --all", 3, []),
    ],
)
def test_clearing_takes_only_what_was_named(ask, spaces, line, removed, left):
    assert ask(*line.split())["removed"] == removed
    assert holders(spaces) == left
    assert ask(*line.split())["removed"] == 0


def test_an_unset_variable_clears_nothing(cli, spaces, monkeypatch):
    cli("namespace", "clear", "", status=2)
    cli("namespace", "clear", "a", "--pool", "", status=2)
    cli("remove", "--all", "--namespace", "", status=2)
    cli("remove", "--namespace=", "--all", status=2)
    monkeypatch.setenv("NPUKIT_NAMESPACE", "")
    assert b"NPUKIT_NAMESPACE" in cli("remove", "--all", status=2).stderr
    assert holders(spaces) == ["a", "b", "default"]


@pytest.mark.parametrize("line", ["destroy --force", "create --size 1M", "list", "namespace set b"])
def test_a_command_that_has_no_namespace_says_what_to_use(cli, spaces, line):
    assert b"takes no --namespace: " in cli(*line.split(), "--namespace", "a", status=2).stderr
    assert holders(spaces) == ["a", "b", "default"]


def test_the_other_commands_take_a_namespace(ask, store, tmp_path):
    trace = tmp_path / "trace.jsonl"
    trace.write_text('{"hash_ids": [1, 2]}\n' * 2)
    assert ask("replay", trace, "--blocks", 4, "--namespace", "a")["hit_blocks"] == 2
    assert ask("bench", "--size", "2M", "--namespace", "a")["corrupt_blocks"] == 0
    assert ask("check", "--namespace", "a")["ok"]
    assert len(ask("hosts", "--namespace", "a")["hosts"]) == 1


def test_values_move_between_tiers_in_their_namespace(ask, store, spaces, tmp_path):
    store.serve(disk=tmp_path, disk_size="16M")
    assert ask("evict", "--all", "--namespace", "a")["moved"] == 1
    assert holders(spaces) == ["b", "default"]
    wait_for(lambda: ask("stats", "--namespace", "a")["disk_objects"] == 1)
    assert ask("prefetch", "key", "--namespace", "a")["moved"] == 1
    assert holders(spaces) == ["a", "b", "default"] and spaces["a"].get("key") == b"a"
    assert ask("evict", "--all")["moved"] == 3 and holders(spaces) == []


def test_limits_are_set_listed_and_removed(cli, ask, store, monkeypatch):
    said = cli("namespace", "set", "a", "--quota", "2M", "--ttl", "90m").stdout
    assert said == b"Namespace 'a' has a quota of 2 MiB, and expiry after 1h30m.\n"
    monkeypatch.setenv("NPUKIT_NAMESPACE", "other")
    listed = ask("namespace", "list")["namespaces"]
    assert listed == [dataclasses.asdict(space) for space in store.namespaces()]
    assert [(each["name"], each["quota_bytes"], each["ttl_seconds"]) for each in listed] == [
        ("a", 2 * MIB, 5400),
        ("default", 0, 0),
    ]
    assert ask("namespace", "list", "--namespace", "a")["namespaces"] == listed[:1]
    assert b"1h30m" in cli("namespace", "list").stdout
    assert ask("namespace", "set", "a", "--quota", "0")["ttl_seconds"] == 5400
    assert ask("namespace", "set", "a", "--ttl", "0.0001")["ttl_seconds"] == 0.001
    assert b"no quota, and no expiry" in cli("namespace", "set", "a", "--ttl", "0").stdout
    assert [space.name for space in store.namespaces()] == ["default"]


@pytest.mark.parametrize("rest", ["a --quota much", "a --ttl=-1", "a?", "--quota 1M"])
def test_a_bad_setting_is_wrong_usage(cli, store, rest):
    cli("namespace", "set", *rest.split(), status=2)
    assert len(store.namespaces()) == 1


def test_stats_cover_the_pool_or_one_namespace(cli, ask, spaces):
    spaces["a"].exists_batch(["key", "absent"])
    spaces["b"].exists("key")
    fields = ("objects", "lookup_keys", "lookup_hits")
    assert [ask("stats")[name] for name in fields] == [3, 3, 2]
    assert [ask("stats", "--namespace", "a")[name] for name in fields] == [1, 2, 1]
    assert b"50.0% of look-ups" in cli("stats", "--namespace", "a").stdout


def test_retain(cli, ask, spaces):
    retained = ask("retain", "key", "absent", "--for", "2h", "--namespace", "a", status=1)
    assert retained == {"retained": 1, "seconds": 7200, "missing": ["absent"]}
    assert [space.namespace_stats().retained_bytes > 0 for space in spaces.values()] == [1, 0, 0]
    assert b"Ended" in cli("retain", "key", "--for", "0", "--namespace", "a").stdout
    assert spaces["a"].namespace_stats().retained_bytes == 0
    spaces["default"].put("large", bytes(5 * MIB))
    assert b"half" in cli("retain", "large", "--for", "1h", status=1).stderr
    cli("retain", "key", status=2)


def test_why_explains_a_key(cli, ask, spaces):
    spaces["a"].remove("key")
    assert ask("why", "key") == {"key": "key", "namespace": "default", "reason": "stored"}
    assert ask("why", "key", "--namespace", "a")["reason"] == "removed"
    assert cli("why", "new").stdout.startswith(b"unknown. ")


def test_why_gives_the_shares_of_misses(cli, ask, spaces):
    assert ask("why")["misses"] == 0 and b"no misses" in cli("why").stdout
    a = spaces["a"]
    a.set_limits(quota="4K")
    fill(a, ["first"])
    fill(a, ["second"])
    for key in ("first", "first", "first", "second"):
        a.exists(key)
    spaces["b"].exists("new")
    report = ask("why")
    assert report["misses"] == 4
    assert {reason: share for reason, share in report["reasons"].items() if share} == {
        "evicted": 0.75,
        "unknown": 0.25,
    }
    assert [each["misses"] for each in report["namespaces"]] == [3, 1, 0]
    assert ask("why", "--namespace", "a")["reasons"]["evicted"] == 1
    assert b"75.0%  evicted  More memory" in cli("why").stdout


def test_why_keeps_the_misses_of_a_namespace_that_is_empty_and_unused(cli, ask, spaces):
    cli("get", "absent", "--namespace", "gone", status=1)
    assert [(each["name"], each["misses"]) for each in ask("why")["namespaces"]][-1] == ("gone", 1)


def test_why_names_the_fields_in_which_engines_differ(cli, ask, spaces):
    spaces["a"].record_identity("llama", {"block_size": "16", "dtype": "bf16"})
    spaces["b"].record_identity("llama", {"block_size": "32", "dtype": "bf16", "lora": "\x1b[2J"})
    spaces["default"].record_identity("qwen", {"block_size": "64"})
    fields = {"block_size": ["16", "32"], "lora": [None, "\x1b[2J"]}
    pair = {"model": "llama", "namespaces": ["a", "b"], "fields": fields}
    assert ask("why")["differences"] == ask("why", "--namespace", "b")["differences"] == [pair]
    assert ask("why", "--namespace", "default")["differences"] == []
    text = cli("why").stdout
    assert b"block_size  16  32" in text and b"dtype" not in text and b"\x1b" not in text

    spaces["default"].record_identity("llama", {"block_size": "16", "dtype": "bf16"})
    closest = {"model": "llama", "namespaces": ["a", "default"], "fields": {}}
    assert ask("why", "--limit", 1)["differences"] == [closest]
    assert b"and 2 more" in cli("why", "--limit", 1).stdout


def test_top_prefers_tokens_to_look_ups_and_never_counts_reads(cli, ask, spaces):
    a, b = spaces["a"], spaces["b"]
    command = [cli.program, "store", "top", "--json", "--interval", "300ms"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as top:
        while top.poll() is None:
            a.exists("key")
            a.count_tokens(100, 23)
            b.exists_batch(["key", "absent"])
            spaces["default"].get("key")
        frame = json.loads(top.stdout.read())
    rates = [(each["hit_rate"], each["hit_rate_of"]) for each in (frame, *frame["namespaces"])]
    of_tokens = (pytest.approx(0.23, abs=0.02), "tokens")
    assert rates == [of_tokens, of_tokens, (pytest.approx(0.5, abs=0.02), "lookups"), (None, None)]

    idle = ask("top", "--interval", "100ms", "--namespace", "b")
    assert (idle["hit_rate"], idle["total_hit_rate"], len(idle["namespaces"])) == (None, 0.5, 1)
    assert b"in all: 23.0% of tokens" in cli("top", "--interval", "100ms").stdout


def test_a_cluster_shares_settings_and_clears_one_namespace(cli, ask, cluster):
    here, there = cluster.hosts("ab", cluster_name="prod")
    assert (
        here.status.cluster_name == ask("stats", "--pool", here.pool)["cluster"]["name"] == "prod"
    )
    cli("namespace", "set", "team", "--quota", "1M", "--pool", here.pool)
    with here.store.namespace("team") as near, there.store.namespace("team") as far:
        wait_for(lambda: far.namespace_stats().quota_bytes == MIB)
        keys = numbered("key", 3)
        fill(far, keys)
        fill(there.store, keys)
        wait_to_find(near, keys)
        on_team = ("--namespace", "team", "--pool", here.pool)
        refusal = cli("remove", "--all", *on_team, status=2).stderr
        assert b"empties namespace 'team' in" in refusal and b"1 other host" in refusal
        assert b"every namespace" in cli("remove", "--all", "--pool", here.pool, status=2).stderr
        assert ask("why", keys[0], *on_team)["reason"] == "stored"
        cli("namespace", "clear", "team", "--pool", here.pool)
        assert not any(far.exists_batch(keys)) and all(there.store.exists_batch(keys))


def test_a_miss_of_get_key_info_has_the_same_reason_as_any_other(ask, cluster):
    here, there = cluster.hosts("ab")
    worker = here.worker(open_memcache)
    fill(there.store, ["remote"])
    cluster.kill_directory()
    wait_for(lambda: here.status.directory == "down")
    assert worker.run(key_info, "remote")[0] == 0
    assert ask("why", "--pool", here.pool)["reasons"]["unreachable"] == 1


def test_misses_are_explained_while_the_directory_is_down(cli, ask, cluster):
    here, there = cluster.hosts("ab")
    here.store.record_identity("llama", {"dtype": "bf16"})
    here.store.record_identity("llama", {"dtype": "fp8"})
    fill(there.store, ["far"])
    cluster.kill_directory()
    wait_for(lambda: here.status.directory == "down")
    assert "far" not in here.store
    assert ask("why", "far", "--pool", here.pool)["reason"] == "unreachable"
    report = ask("why", "--pool", here.pool)
    assert report["reasons"]["unreachable"] == len(report["differences"]) == 1
    assert len(ask("namespace", "list", "--pool", here.pool)["namespaces"]) == 1
    assert b"directory" in cli("namespace", "clear", "a", "--pool", here.pool, status=1).stderr


def test_the_shares_of_misses_cover_what_other_hosts_know(ask, cluster):
    here, there = cluster.hosts("ab")
    keys = numbered("key", 30)
    with here.store.namespace("team") as near, there.store.namespace("team") as far:
        fill(far, keys)
        wait_to_find(near, keys)
        far.set_limits(quota=1)
        wait_for(lambda: not far.keys())
        wait_for(lambda: not any(near.exists_batch(keys)))
        near.exists_batch(numbered("never", 30))
        report = ask("why", "--namespace", "team", "--pool", here.pool)
    assert report["reasons"]["evicted"] >= 0.5 and report["reasons"]["unknown"] > 0


def test_a_lower_quota_says_what_it_no_longer_retains(cli, store):
    keys = numbered("key", 8)
    store.put_batch(keys, [bytes(1024)] * 8)
    store.retain(keys, 600)
    assert b"6 values of" in cli("namespace", "set", "default", "--quota", "4K").stderr


def test_an_empty_cluster_name_is_refused(cli):
    command = [cli.program, "serve", "--cluster-name", ""]
    done = subprocess.run(command, capture_output=True, timeout=20)
    assert done.returncode == 2 and b"--cluster-name" in done.stderr
