"""The host and the port in one of MemCache's URLs."""

import ipaddress
import socket
from dataclasses import dataclass

import npukit


@dataclass(frozen=True)
class Place:
    host: str
    port: int

    @staticmethod
    def of(url: str) -> "Place":
        """`url` is a checked setting, with or without a scheme and a path."""
        host, _, port = url.split("://", 1)[-1].partition("/")[0].rpartition(":")
        return Place(host.strip("[]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def addresses(self) -> list[str]:
        """IPv4 first."""
        try:
            found = socket.getaddrinfo(self.host, None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise npukit.InvalidArgumentError(f"cannot resolve {self.host!r}: {error}") from None
        return sorted((str(entry[4][0]) for entry in found), key=lambda address: ":" in address)

    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.addresses()[0]).is_loopback
