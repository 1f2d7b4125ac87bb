"""Runs a Valkey or Redis server as a cluster's directory.

with Directory("127.0.0.1", 0) as directory:
    print(directory.url)  # For `npukit serve --cluster`.
    directory.wait()
"""

import collections
import contextlib
import errno
import hashlib
import ipaddress
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import urllib.parse

from npukit import _core
from npukit.errors import (
    BusyError,
    Error,
    InvalidArgumentError,
    PermissionDeniedError,
    TimedOutError,
    UnsupportedError,
)
from npukit.records import StrPath, TlsFiles

# All that npukit asks of a directory. The C++ tests read these two lines, and run under them.
ACL_KEYS = "~npk2:*"
ACL_COMMANDS = (
    "cluster|slots del exec hdel hlen hset hvals info mget multi pttl sadd scan select set "
    "smembers srem time unwatch watch xadd xlen xrange"
)

_PROGRAMS = ("valkey-server", "redis-server")
_START_SECONDS = 30.0
_STOP_SECONDS = 2.0
_PORT_ATTEMPTS = 5

# Becomes the server, after asking the kernel (PR_SET_PDEATHSIG) to kill it when its parent ends.
# A preexec_fn could deadlock in a process that has threads.
_LAUNCHER = """
import ctypes, os, signal, sys
ctypes.CDLL(None).prctl(1, ctypes.c_ulong(signal.SIGKILL))
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.argv[2], sys.argv[2:])
"""


class Directory:
    """A server that keeps nothing on disk, allows only npukit's commands, and ends with this
    process. It accepts connections once the constructor returns.

    Its password is the one given, else NPUKIT_CLUSTER_PASSWORD, else one that agents derive too:
    from NPUKIT_SECRET_FILE or NPUKIT_SECRET, or on loopback from the secret made for this user.
    With `insecure=True` that last one is not used, so it may have none, also beyond loopback.

    With `tls` it speaks only TLS, and clients must show a certificate from the same authority,
    so it needs no password. Its own certificate must have the name that clients use.

    Port 0 picks a free one. Raises BusyError if the port is in use, and UnsupportedError if no
    server is installed.
    """

    def __init__(
        self,
        host: str,
        port: int,
        password: str | None = None,
        *,
        insecure: bool = False,
        tls: TlsFiles | None = None,
    ) -> None:
        if not 0 <= port <= 65535:
            raise InvalidArgumentError(f"a port is a number from 0 to 65535, and {port} is not")
        address = _resolve(host)
        insecure = insecure or _core.is_insecure()
        on_loopback = ipaddress.ip_address(address).is_loopback
        self._given_password = password
        password = (
            password
            or os.environ.get("NPUKIT_CLUSTER_PASSWORD")
            or _core.directory_password(on_loopback, insecure)
            or None
        )
        if not (password or insecure or tls):
            raise InvalidArgumentError(
                f"a directory at {host} can be reached from other hosts: "
                "set NPUKIT_SECRET_FILE, give it a password, or pass insecure=True"
            )
        program = _find_program()
        tls_settings = _tls_settings(tls) if tls else ""
        self._scheme = "rediss" if tls else "redis"
        self._host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, host.strip("[]"))
        self._password = password
        # Another program can take a free port before the server does.
        for attempts_left in reversed(range(_PORT_ATTEMPTS if port == 0 else 1)):
            self._port = _try_port(address, port)
            try:
                self._server = _Server(
                    program, _settings(address, self._port, password, tls_settings)
                )
                return
            except BusyError:
                if attempts_left == 0:
                    raise _in_use(address, self._port) from None

    @property
    def url(self) -> str:
        """What agents connect to. If the constructor was given a password, it is in there."""
        given = self._given_password
        login = f":{urllib.parse.quote(given, safe='')}@" if given else ""
        return f"{self._scheme}://{login}{_endpoint(self._host.replace('%', '%25'), self._port)}"

    @property
    def password(self) -> str | None:
        """What a client other than an agent logs in with."""
        return self._password

    @property
    def port(self) -> int:
        return self._port

    @property
    def pid(self) -> int:
        return self._server.process.pid

    def wait(self, timeout: float | None = None) -> int:
        """Waits for the server to end, and gives its exit status, or minus the signal."""
        if not self._server.ended.wait(timeout):
            raise TimedOutError(f"the directory is still running after {timeout} s")
        return self._server.process.wait()

    def stop(self) -> None:
        """Ends the server. It does nothing a second time, or in a forked child."""
        self._server.stop()

    def __enter__(self) -> "Directory":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Directory at {_endpoint(self._host, self._port)}>"


class _Server:
    """The process, and the thread that is its parent: the kernel's signal follows the thread."""

    process: "subprocess.Popen[bytes]"

    def __init__(self, program: str, settings: str) -> None:
        self.ended = threading.Event()
        self._owner = os.getpid()
        self._launched = threading.Event()
        self._settled = threading.Event()
        self._is_ready = False
        self._log: collections.deque[str] = collections.deque(maxlen=4)
        # The server writes nothing, so its folder can go at once, and a kill leaves none behind.
        with tempfile.TemporaryDirectory(prefix="npukit-directory-") as folder:
            threading.Thread(
                target=self._run, args=(program, settings, folder), name="directory", daemon=True
            ).start()
            try:
                self._settled.wait(_START_SECONDS)
            finally:
                if not self._is_ready:
                    self.stop()
        if not self._is_ready:
            said = " ".join(self._log) or "it said nothing"
            kind = BusyError if "Address already in use" in said else Error
            raise kind(f"{program} did not start (it needs to be version 6.2 or later): {said}")

    def _run(self, program: str, settings: str, folder: str) -> None:
        try:
            with subprocess.Popen(
                [sys.executable, "-ISc", _LAUNCHER, str(self._owner), program, "-"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=folder,
                env={**os.environ, "LC_ALL": "C"},
                start_new_session=True,  # Ctrl-C is for the parent to handle.
            ) as self.process:
                self._launched.set()
                self._follow(settings)
        except OSError as error:
            self._log.append(str(error))
        finally:
            self.ended.set()
            self._launched.set()
            self._settled.set()

    def _follow(self, settings: str) -> None:
        assert self.process.stdin is not None and self.process.stdout is not None
        with contextlib.suppress(BrokenPipeError), self.process.stdin as stdin:
            stdin.write(settings.encode())
        for line in self.process.stdout:
            if b"Ready to accept connections" in line:
                self._is_ready = True
                self._settled.set()
            elif not line.startswith(b">>>"):  # Those quote the settings.
                self._log.append(line.decode(errors="backslashreplace").strip())

    def stop(self) -> None:
        if os.getpid() != self._owner:
            return
        self._launched.wait()
        if self.ended.is_set():
            return
        self.process.terminate()
        if not self.ended.wait(_STOP_SECONDS):
            self.process.kill()
            self.ended.wait(_STOP_SECONDS)


def _find_program() -> str:
    for name in _PROGRAMS:
        if path := shutil.which(name):
            return os.path.abspath(path)
    raise UnsupportedError(
        "a cluster's directory needs valkey-server or redis-server, and neither is on PATH: "
        "install the package redis-server (apt), redis (dnf) or valkey-server (conda-forge)"
    )


def _resolve(host: str) -> str:
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InvalidArgumentError(f"cannot resolve the host {host!r}: {error}") from None
    address = min(found, key=lambda entry: entry[0] != socket.AF_INET)[4]
    return socket.getnameinfo(address, socket.NI_NUMERICHOST)[0]


def _endpoint(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _in_use(address: str, port: int) -> BusyError:
    return BusyError(f"cannot start a directory at {_endpoint(address, port)}: the port is in use")


def _try_port(address: str, port: int) -> int:
    family, kind, _, _, place = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[0]
    try:
        with socket.socket(family, kind) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(place)
            return int(probe.getsockname()[1])
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise _in_use(address, port) from None
        start = f"cannot start a directory at {_endpoint(address, port)}"
        if error.errno == errno.EACCES:
            raise PermissionDeniedError(f"{start}: the port needs privileges") from None
        if error.errno == errno.EADDRNOTAVAIL:
            raise InvalidArgumentError(f"{start}: this host has no such address") from None
        raise Error(f"{start}: {error.strerror}") from None


def _tls_settings(tls: TlsFiles) -> str:
    def quoted(text: bytes) -> str:
        return '"' + "".join(f"\\x{byte:02x}" for byte in text) + '"'

    def read(path: StrPath) -> bytes:
        try:
            with open(path, "rb") as file:
                return file.readline().rstrip(b"\r\n")
        except OSError as error:
            raise InvalidArgumentError(f"cannot read {path}: {error.strerror}") from None

    lines = ["port 0", "tls-auth-clients yes"]
    for name, path in (("ca-cert", tls.authority), ("cert", tls.certificate), ("key", tls.key)):
        if not path:
            raise InvalidArgumentError("a directory needs an authority, a certificate and a key")
        read(path)
        lines.append(f"tls-{name}-file {quoted(os.fsencode(os.path.abspath(path)))}")
    if tls.key_password:
        lines.append(f"tls-key-file-pass {quoted(read(tls.key_password))}")
    return "\n".join(lines)


def _settings(address: str, port: int, password: str | None, tls_settings: str) -> str:
    login = f"#{hashlib.sha256(password.encode()).hexdigest()}" if password else "nopass"
    allowed = " ".join(f"+{command}" for command in ACL_COMMANDS.split())
    return f"""
        bind {address}
        {"tls-port" if tls_settings else "port"} {port}
        {tls_settings}
        protected-mode no
        save ""
        appendonly no
        ignore-warnings ARM64-COW-BUG
        user default reset on {login} {ACL_KEYS} resetchannels {allowed}
    """
