"""The calls, routes and metrics that the manual shows in its text and tables work as shown."""

import inspect
import pkgutil
import re
from contextlib import closing
from http.client import HTTPConnection

import npukit
import pytest
from npukit.http import HttpServer
from support import manual

OPERATIONS = (manual.ROOT / "docs/operations.md").read_text()
STORE = (manual.ROOT / "docs/store.md").read_text()

# These are the names of loggers and of spans in a profile.
NOT_PYTHON = r"npukit\.(copy|evict|lock|look_up|memcache|removed|service)"


def first_cells(text, heading):
    """The first cell of each row of the table whose header begins with `heading`."""
    table = re.search(rf"^\| {re.escape(heading)}.*\n.*\n((?:\|.*\n)+)", text, re.MULTILINE)[1]
    return [row.split(" | ")[0] for row in table.splitlines()]


def code_in(cells):
    return re.findall("`(.*?)`", " ".join(cells))


@pytest.fixture
def ask(tmp_path):
    with npukit.Store(size="1M") as store, HttpServer(store, "127.0.0.1:0") as server:
        store.serve(disk=tmp_path / "disk", disk_size="1M")

        def request(method, target):
            with closing(HTTPConnection(server.url.removeprefix("http://"), timeout=30)) as link:
                link.request(method, target)
                response = link.getresponse()
                return response.status, response.read().decode()

        yield request


def test_every_dotted_python_name_exists():
    text = "".join(page.read_text() for page in manual.PAGES)
    names = set(re.findall(r"`((?:npukit|memcache_hybrid)(?:\.\w+)+)[`(]", text))
    assert "npukit.CorruptError" in names
    for name in names:
        if not re.fullmatch(NOT_PYTHON, name):
            pkgutil.resolve_name(name)


def test_the_stores_calls_take_the_parameters_shown():
    owners = {"": npukit.Store, "store": npukit.Store}
    owners |= {"writer": npukit.Writer, "reader": npukit.Reader}
    cells = re.findall(r"^\| (`.*?`) \|(?: (`\w+_batch\(.*?`) \|)?", STORE, re.MULTILINE)
    calls = re.findall(r"`(?:(\w+)\.)?(\w+)\((.*?)\)`", " ".join(map(" ".join, cells)))
    assert len(calls) > 20
    for owner, name, shown in calls:
        method = getattr(owners[owner], name)
        if inspect.isfunction(method):
            parameters = list(inspect.signature(method).parameters)[1:]
        else:
            parameters = re.findall(r"(\w+): ", method.__nb_signature__[0][0])
        names = re.findall(r"(?:^|, )(\w+)", shown)
        assert parameters[: len(names)] == names, name


def test_every_route_answers(ask):
    assert ask("GET", "/no/such/route")[0] == 404
    for cell in first_cells(OPERATIONS, "Route"):
        for method in re.findall("GET|PUT|DELETE", cell) or ["GET"]:
            for target in code_in([cell]):
                status, _ = ask(method, re.sub(r"\[.*\]", "", target))
                assert status not in (404, 405), (method, target)


def test_every_metric_is_served(ask):
    served = set(re.findall(r"^# TYPE (\w+)", ask("GET", "/metrics")[1], re.MULTILINE))
    shown = {f"npukit_{name}" for name in code_in(first_cells(OPERATIONS, "`npukit_"))}
    assert shown == {name for name in served if name.startswith("npukit_")}
    for name in code_in(first_cells(OPERATIONS, "`memcache_")):
        pattern = "memcache_" + re.sub(r"\*|\.\.\.|[A-Z]+", ".+", name)
        assert any(re.fullmatch(pattern, each) for each in served), name
