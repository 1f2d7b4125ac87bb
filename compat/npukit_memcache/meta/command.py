"""`mmc_meta_service`, the command with which MemCache's installer starts a meta service."""

import argparse

from npukit_memcache.meta_service import MetaService


def main() -> int:
    argparse.ArgumentParser(
        prog="mmc_meta_service",
        description="Runs npukit's meta service until SIGINT, SIGTERM or SIGHUP. Its settings are "
        "those of the file that MMC_META_CONFIG_PATH names, or else the defaults.",
    ).parse_args()
    return 0 if MetaService.main() == 0 else 1
