"""The parts of the connectors that need no engine."""

import hashlib
import itertools
import os
import random
from array import array

import npukit
import numpy as np
import pytest
from npukit.connectors import weights
from npukit.connectors.keys import (
    KeyChain,
    Media,
    digest,
    keys_of,
    rope_depends_on_length,
    without_provenance,
)

TOKENS = list(range(100, 122))


def shared_blocks(one, other):
    same = [a == b for a, b in zip(one, other, strict=True)]
    assert same == sorted(same, reverse=True)
    return sum(same)


@pytest.mark.parametrize("lookahead", [0, 1, 5])
def test_a_key_covers_every_earlier_token_and_no_later_one(lookahead):
    keys = KeyChain("model", 4, lookahead=lookahead).keys(TOKENS)
    assert len(set(keys)) == (22 - lookahead) // 4
    for position in range(22):
        changed = [*TOKENS[:position], 7, *TOKENS[position + 1 :]]
        others = KeyChain("model", 4, lookahead=lookahead).keys(changed)
        assert shared_blocks(keys, others) == max(0, position - lookahead) // 4


def test_a_chain_grows_with_its_sequence():
    rng, whole, chain = random.Random(1), KeyChain("model", 4).keys(TOKENS), KeyChain("model", 4)
    for length in range(23):
        start, stop = rng.randrange(4), rng.randrange(8)
        assert chain.keys(TOKENS[:length], start, stop) == whole[: length // 4][start:stop]


def test_model_adapter_and_salt_cannot_stand_in_for_one_another():
    chains = [
        KeyChain(model, 4, adapter=adapter, salt=salt)
        for model, adapter, salt in itertools.product(["a", "ab"], *[[None, "", "b", "\ud800"]] * 2)
    ]
    assert len({key for chain in chains for key in chain.keys(TOKENS)}) == 5 * len(chains)


def test_media_count_from_the_block_where_they_begin():
    def keys(*media):
        return KeyChain("model", 4, media=media).keys(TOKENS)

    cat, dog = Media(8, 5, "cat"), Media(17, 2, "dog")
    for other in [(), [Media(8, 5, "dog")], [Media(9, 5, "cat")], [Media(8, 6, "cat")]]:
        assert shared_blocks(keys(cat), keys(*other)) == 2
    assert shared_blocks(keys(cat), keys(dog, cat)) == 4


def sha256_chain(tokens, size, lookahead=0, media=()):
    link, keys = bytes.fromhex(digest("npukit-kv-2", "m", size, lookahead, None, None)), []
    covered = 0
    for end in range(size + lookahead, len(tokens) + 1, size):
        block = tokens[end - size - lookahead : end]
        width = 4 if all(-(2**31) <= token < 2**31 for token in block) else 8
        words = bytes([width]) + np.array(block, f"<i{width}").tobytes()
        new = "".join(digest(item) for item in sorted(media) if covered <= item.offset < end)
        link, covered = hashlib.sha256(link + words + new.encode()).digest(), end
        keys.append(link.hex()[:48])
    return keys


def test_keys_are_a_sha256_chain_whatever_holds_the_tokens():
    rng = random.Random(1)
    for _ in range(100):
        size, lookahead = rng.randint(1, 5), rng.randrange(4)
        media = [Media(rng.randrange(25), 2, str(n)) for n in range(rng.randrange(5))]
        expected = sha256_chain(list(TOKENS), size, lookahead, media)
        arrays = array("i", TOKENS), np.array(TOKENS), np.repeat(np.int32(TOKENS), 2)[::2]
        for tokens in (list(TOKENS), tuple(TOKENS), list(np.array(TOKENS)), *arrays):
            chain = KeyChain("m", size, media=media, lookahead=lookahead)
            chain.keys(tokens, 0, rng.randrange(9))
            assert chain.keys(tokens) == expected


def test_keys_are_a_sha256_chain_for_any_size_of_block_or_token():
    rng = random.Random(1)
    rare = [0, -1, True, 2**30, 2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 2**63 - 1]
    for size in range(1, 70):
        tokens = [rng.randrange(2**17) for _ in range(200)]
        for token in rare:
            tokens[rng.randrange(200)] = token
        assert KeyChain("m", size).keys(tokens) == sha256_chain(tokens, size)


def test_a_prefix_ends_at_the_first_block_that_lacks_a_part():
    links, suffixes = random.Random(1).randbytes(32 * 11001), [".a", ".bb", ".c"]
    keys = keys_of(links)
    parts = [key + suffix for key in keys for suffix in suffixes]
    with npukit.Store(size="16M", max_objects=40000) as store:
        store.put_batch(parts, [b""] * len(parts))
        assert store._longest_whole_prefix(links, suffixes) == len(keys)
        assert store.stats().lookup_hits == store.stats().lookup_keys == len(parts)
        # Threads share so many keys, in turns of 683 blocks.
        for block in 11000, 5501, 1500, 1499, 683, 682, 43, 42, 0:
            store.remove(keys[block] + suffixes[block % 3])
            assert store._longest_whole_prefix(links, suffixes) == block
            for size in 32 * 7, 32 * 1500:
                pieces = (links[at : at + size] for at in range(0, len(links), size))
                assert store._longest_whole_prefix(pieces, suffixes) == block


def test_a_look_up_ends_with_the_error_of_what_makes_its_links():
    links = random.Random(1).randbytes(32 * 9000)

    def failing():
        yield links
        raise OverflowError("a token")

    with npukit.Store(size="16M", max_objects=40000) as store:
        store.put_batch(keys_of(links), [b""] * 9000)
        with pytest.raises(OverflowError, match="a token"):
            store._longest_whole_prefix(failing(), [""])
        with pytest.raises(TypeError, match="links are bytes"):
            store._longest_whole_prefix(iter([links, "text"]), [""])
        assert store._longest_whole_prefix(iter([b"", links, b""]), [""]) == 9000


def test_keys_are_the_same_in_every_process_and_need_no_engine(python):
    program = """if True:
        import sys
        from npukit.connectors import keys, paged, weights
        model = keys.digest({"layers": {"q", "k", "v"}, 0: None, "eps": 1e-5})
        print(keys.KeyChain(model, 2, adapter="a", salt="s").keys([1, 2, 3, 2**40])[-1])
        assert not {"torch", "transformers", "vllm", "numpy"} & set(sys.modules)
    """
    # Kept pools hold such keys, so a new release must make the same ones.
    for seed in "12":
        assert python(program, PYTHONHASHSEED=seed).stdout.startswith("daed005b735614df")


def test_configurations():
    config = {"_name_or_path": "/a", "text": {"_commit_hash": "1", "size": 2}}
    assert without_provenance(config) == {"text": {"size": 2}}
    assert digest({"a": 1, "b": 2}) == digest({"b": 2, "a": 1}) != digest({"a": 2, "b": 1})
    assert rope_depends_on_length({"text": {"rope_parameters": {"rope_type": "longrope"}}})
    assert not rope_depends_on_length({"rope_scaling": {"type": "yarn"}, "mode": "dynamic"})


@pytest.mark.parametrize("settled", [False, True])
def test_a_fingerprint_follows_content_alone(tmp_path, monkeypatch, settled):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    if settled:
        monkeypatch.setattr(weights, "_SETTLED_AFTER_NS", -(10**9))
        monkeypatch.setattr(weights, "_WORTH_A_NOTE_BYTES", 10)
    one, other = tmp_path / "one", tmp_path / "other"
    for folder in (one, other):
        folder.mkdir()
        for name in ("a.safetensors", "b.safetensors", "config.json"):
            (folder / name).write_bytes(bytes(100))
    (other / "README.md").write_text("Not the model.")
    seen = {weights.fingerprint(one), weights.fingerprint(other)}
    assert len(seen) == 1

    for count, file in enumerate([other / "b.safetensors", other / "config.json"], 2):
        before = file.stat()
        while file.stat().st_ctime_ns == before.st_ctime_ns:
            file.write_bytes(bytes(99) + b"x")
            os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        seen.add(weights.fingerprint(other))
        assert len(seen) == count

    if settled:
        for note in (tmp_path / "cache/npukit/fingerprints").iterdir():
            note.write_text("ab")  # As if its writer had been killed.
        weights._hash_settled_file.cache_clear()
        assert weights.fingerprint(one) in seen
        weights._hash_settled_file.cache_clear()
        monkeypatch.setattr(weights, "_hash_file", None)
        assert weights.fingerprint(one) in seen


def test_a_folder_without_weights_has_no_fingerprint(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(FileNotFoundError, match=path.name):
            weights.fingerprint(path)
