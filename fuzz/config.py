"""MemCache's configuration files. As a program, it takes libFuzzer's arguments."""

import contextlib
import difflib
import logging
import sys
import tempfile


def fuzz_config(content: bytes) -> None:
    """A file is refused by InvalidArgumentError, or gives settings that need no more checks."""
    import npukit
    from npukit_memcache.config import load_local, load_meta, pool_name

    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(content)
        for load in (load_local, load_meta):
            config = None
            with contextlib.suppress(npukit.InvalidArgumentError):
                config = load(f"/proc/self/fd/{file.fileno()}")
            if config is not None:
                assert config.validated().changed() == config.changed()
                assert pool_name(config.meta_service_url).isascii()
                str(config)


if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["npukit_memcache"]):
        import npukit_memcache  # noqa: F401
    logging.disable()
    # It is not ours, and suggesting the nearest key would take most of the time.
    difflib.get_close_matches = lambda word, _, n, cutoff: [] if cutoff else [word]
    atheris.Setup(sys.argv, fuzz_config)
    atheris.Fuzz()
