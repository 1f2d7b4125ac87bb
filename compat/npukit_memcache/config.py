"""The settings that npukit takes from MemCache's local configuration file."""

import codecs
import hashlib
import os
import re
from dataclasses import dataclass

import npukit

DRAM_SIZE = "ock.mmc.local_service.dram.size"
META_SERVICE_URL = "ock.mmc.meta_service_url"

_DEFAULT_URL = "tcp://127.0.0.1:5000"
_MOST_FILE_BYTES = 1 << 20
_MOST_DRAM_BYTES = 1 << 40
_DRAM_STEP_BYTES = 2 << 20


@dataclass(frozen=True)
class Settings:
    dram_bytes: int
    meta_service_url: str

    @property
    def pool(self) -> str:
        """Deployments with different meta services do not share keys."""
        readable = re.sub(r"[^A-Za-z0-9]+", "-", self.meta_service_url.split("://")[-1])[:48]
        digest = hashlib.sha256(self.meta_service_url.encode()).hexdigest()[:8]
        return f"user-{os.geteuid()}-{readable}-{digest}"


def read_settings(path: str) -> Settings:
    """Raises InvalidArgumentError, with the file and the line."""
    found: dict[str, tuple[str, str]] = {}
    for number, line in enumerate(re.split(r"\r\n|\r|\n", _read_text(path)), start=1):
        key, equals, value = (part.strip() for part in line.partition("#")[0].partition("="))
        place = f"{path}, line {number}"
        if not equals:
            continue
        if key in found:
            raise npukit.InvalidArgumentError(f"{place}: {key} is set twice")
        found[key] = (value, place)

    if DRAM_SIZE not in found:
        raise npukit.InvalidArgumentError(f"{path} does not set {DRAM_SIZE}")
    url = found[META_SERVICE_URL][0] if META_SERVICE_URL in found else _DEFAULT_URL
    return Settings(_dram_bytes(*found[DRAM_SIZE]), url)


def _read_text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            content = file.read(_MOST_FILE_BYTES + 1)
    except OSError as error:
        raise npukit.InvalidArgumentError(f"cannot read {path}: {error.strerror}") from error
    if len(content) > _MOST_FILE_BYTES:
        raise npukit.InvalidArgumentError(f"{path} is over 1 MiB, too large for a configuration")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Settings are ASCII, and comments may be in any encoding.
    return content.decode("utf-16" if wide else "utf-8-sig", errors="replace")


def _dram_bytes(text: str, place: str) -> int:
    try:
        size = npukit.parse_size(text)
    except npukit.InvalidArgumentError as error:
        raise npukit.InvalidArgumentError(f"{place}: {error}") from error
    if size > _MOST_DRAM_BYTES:
        raise npukit.InvalidArgumentError(f"{place}: {DRAM_SIZE} can be at most 1 TB")
    return -(-size // _DRAM_STEP_BYTES) * _DRAM_STEP_BYTES
