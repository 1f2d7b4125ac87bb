from npukit.records import StrPath, TlsFiles

class Handle:
    @property
    def address(self) -> str: ...
    def show(self, pool: str, namespace: str | None, /) -> None: ...
    def close(self) -> None: ...

def listen(
    address: str,
    secret: str,
    secret_file: StrPath | None,
    tls: TlsFiles | None,
    insecure: bool,
    keys_on_loopback_only: bool,
) -> Handle: ...
