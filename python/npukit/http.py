"""Serves a pool's health, its Prometheus metrics and MemCache's routes from this process.

with Store() as store, HttpServer(store, "127.0.0.1:0") as server:
    print(f"{server.url}/metrics")
"""

import weakref

from npukit import _http
from npukit._core import Store
from npukit.records import StrPath, TlsFiles


class HttpServer:
    """Answers from threads of its own, and is one more client of the pool, until it is closed.

    Port 0 picks a free one. The routes that show keys or change state want the token that
    `npukit token` prints for the secret, which defaults to that of NPUKIT_SECRET_FILE, else
    NPUKIT_SECRET. With `tls`, clients must show a certificate. With neither, those routes are for
    this user's processes on loopback, or with `insecure=True` for anyone.

    An address beyond loopback needs one of the three, or `keys_on_loopback_only=True`, which closes
    those routes to the network whatever a client shows.
    """

    def __init__(
        self,
        store: Store,
        address: str = "127.0.0.1:0",
        *,
        secret: str | None = None,
        secret_file: StrPath | None = None,
        tls: TlsFiles | None = None,
        insecure: bool = False,
        keys_on_loopback_only: bool = False,
    ) -> None:
        self._handle = _http.listen(
            address, secret or "", secret_file, tls, insecure, keys_on_loopback_only
        )
        self._scheme = "https" if tls else "http"
        # It also runs at exit, so that a pool goes with its last client.
        self._close = weakref.finalize(self, self._handle.close)
        try:
            self.show(store)
        except BaseException:
            self.close()
            raise

    def show(self, store: Store) -> None:
        """Answers about another store's pool from now on, by default in that store's namespace."""
        self._handle.show(store.pool, store.namespace_name if store._names_namespace else None)

    @property
    def address(self) -> str:
        """HOST:PORT, with the real port."""
        return self._handle.address

    @property
    def url(self) -> str:
        return f"{self._scheme}://{self.address}"

    def close(self) -> None:
        """Frees the port and leaves the pool. It does nothing a second time."""
        self._close()

    def __enter__(self) -> "HttpServer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<HttpServer at {self.url}>"
