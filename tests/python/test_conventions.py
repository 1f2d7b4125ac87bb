"""docs/commands.md, checked on every command that the help lists."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = Path(sys.executable).parent / "npukit"
PAGE = (Path(__file__).parents[2] / "docs/commands.md").read_text()
WITHOUT_JSON = {"help", "completion"}
SPELLINGS = [{"-d", "--device", "--devices"}, {"-n", "--limit", "--top"}, {"-o", "--output"}]
UNKNOWN = "--no-such-flag"


def run(*words, status=0):
    done = subprocess.run([COMMAND, *words], capture_output=True, text=True, timeout=20)
    assert done.returncode == status, (words, done.stderr)
    return done


def complaints(*words):
    done = run(*words, status=2)
    *lines, last = done.stderr.splitlines()
    assert done.stdout == "" and re.fullmatch("Try `npukit.* --help`.", last), done.stderr
    assert all(line.startswith("npukit: ") for line in lines), done.stderr
    return [line.removeprefix("npukit: ") for line in lines]


class Help:
    def __init__(self, path):
        self.path = path
        self.name = " ".join(path)
        self.text = run(*path, "--help").stdout
        self.commands = [line.split()[0] for line in self.section("Subcommands")]
        self.is_group = bool(re.search("^Usage: .*SUBCOMMAND", self.text, re.MULTILINE))
        forms = [line.split("  ")[0].partition(" ") for line in self.section("Options")]
        self.options = [(set(names.split(",")), value) for names, _, value in forms]
        self.flags = {name for names, _ in self.options for name in names}

    def section(self, title):
        body = re.search(rf"^{title}s?:\n((?:.+\n)*)|\Z", self.text, re.MULTILINE)[1] or ""
        return re.findall(r"^  (\S.*)", body, re.MULTILINE)


def walk(path=()):
    yield (found := Help(path))
    for name in found.commands:
        yield from walk((*path, name))


@pytest.fixture(scope="module")
def helps():
    found = list(walk())
    assert {"store create", "hold list", "profile trace"} <= {each.name for each in found}
    return found


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """No command here should start. One that did would find only the test's own things."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NPUKIT_HOLD_DIR", str(tmp_path))
    monkeypatch.setenv("NPUKIT_BIND_JOURNAL", str(tmp_path / "journal"))


def test_every_example_parses(helps, pool):
    """All faults are told at once, so a flag that stops the command must be the only one."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        own = {
            r"[\d.]{7,}:\d+": f"127.0.0.1:{server.getsockname()[1]}",
            r"--pid \d+": f"--pid {os.getpid()}",
            r"--pool \S+": f"--pool {pool}",
        }
        for each in helps:
            assert each.section("Example"), each.name
            for example in each.section("Example"):
                line = re.search(rf"npukit ({each.name}[^>)]*)", example)[1]
                for pattern, harmless in own.items():
                    line = re.sub(pattern, harmless, line)
                options, dashes, program = line.partition(" -- ")
                words = shlex.split(f"{options} {UNKNOWN}{dashes}{program}")
                assert complaints(*words) == [f"unknown option '{UNKNOWN}'"], example


def test_every_command_has_the_common_flags(helps):
    version = run("--version").stdout
    assert re.fullmatch(r"npukit \d+\.\d+\S*\n", version)
    for each in helps:
        assert run("help", *each.path).stdout == run(*each.path, "-h").stdout == each.text
        assert run(*each.path, "--version").stdout == version
        assert complaints(*each.path, UNKNOWN)[0] == f"unknown option '{UNKNOWN}'"
        assert ("--json" in each.flags) != (each.name in WITHOUT_JSON), each.name
    assert json.loads(run("store", "--json", "--version").stdout) == {"version": version.split()[1]}


def test_options_are_spelled_alike(helps):
    table = PAGE.partition("## Values")[2].partition("\n## ")[0]
    placeholders = set(re.findall("[A-Z:]+", " ".join(re.findall(r"\n\| `.*?\|", table))))
    for each in helps:
        for names, value in each.options:
            assert value.removesuffix("...") in {"", *placeholders}, (each.name, names)
            for spellings in SPELLINGS:
                assert names == spellings or not names & spellings, (each.name, names)
            if "--output" in names and value == "FILE":
                assert "--force" in each.flags, each.name
        assert max(map(len, each.text.partition("\nExample")[0].splitlines())) <= 80, each.name


def test_the_page_lists_every_command(helps):
    table = PAGE.partition("\n## ")[0]
    listed = re.findall("`([a-z ]+)`", " ".join(re.findall(r"\n\| .*?\|", table)))
    assert sorted(listed) == sorted(each.name for each in helps if not each.is_group)


def test_completion_offers_what_the_help_lists(helps):
    script = run("completion", "bash").stdout
    for each in helps:
        case = re.search(rf"'npukit ?{each.name}'\) names='(.*?)' flags='(.*?)'", script)
        assert (case[1].split(), set(case[2].split())) == (each.commands, each.flags)


@pytest.mark.parametrize(
    "line", ["--json store list", "store --json list", "store list --json", "hold --json list"]
)
def test_json_may_stand_anywhere(line):
    assert json.loads(run(*line.split()).stdout).keys() in ({"pools"}, {"holds"})


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("stroe list", "unknown command 'stroe'; did you mean `npukit store`?"),
        ("store ls --help", "unknown command 'ls'; did you mean `npukit store list`?"),
        ("help snap", "unknown command 'snap'; did you mean `npukit snapshot`?"),
        ("leaks", "unknown command 'leaks'; did you mean `npukit snapshot leaks`?"),
        ("hold relaese", "unknown command 'relaese'; did you mean `npukit hold release`?"),
        ("\x1b[2J", "unknown command '\\x1b[2J'"),
        ("snapshot top f --limt 5", "unknown option '--limt'; did you mean `--limit`?"),
        ("store list --secret=hunter2", "unknown option '--secret'"),
        ("store list a b", "unexpected argument 'a'\nunexpected argument 'b'"),
        ("store --pool p keys", "--pool must come after `npukit store keys`, and before any --"),
        ("store list -- --json", "--json must come after `npukit store list`, and before any --"),
        ("store remove --all=banana", "--all takes no value"),
        ("store retain k", "--for is required"),
        ("serve --streams 65", "--streams: '65' is above the limit of 64"),
        (
            "store create --size 1M --max-objects 134217729",
            "--max-objects: '134217729' is above the limit of 134217728",
        ),
        (
            "serve --disk d --disk-size 1K",
            "--disk-size: the disk's size is at least 256 KiB, and 1 KiB was given",
        ),
        (
            "serve --http x:y",
            "--http: 'x:y' is not an address: write HOST:PORT, [IPV6]:PORT or unix:PATH",
        ),
        ("store remove --all=false", "KEY or --all is required"),
        ("bind capture", "DIR or --output is required"),
        ("store create --size", "--size needs a value"),
        ("store create --size 1M --size 2M", "--size is given more than once"),
        ("profile summary --top 0", "PATH is required\n--top: '0' is not a whole number above 0"),
        ("profile record", "COMMAND is required, after --"),
        ("bind run --device 0 --", "no command follows --"),
        ("bind plan --device 0 --rank 0", "--device excludes --rank: give only one"),
        ("bind check --rank 0", "--device and --rank need --pid as well"),
        ("profile trace p -o - --json", "--json and --output - cannot share standard output"),
        ("--json completion bash", "`npukit completion` has no --json"),
    ],
)
def test_wrong_usage_names_its_cause(line, said):
    assert complaints(*line.split()) == said.split("\n")


@pytest.mark.parametrize(
    ("variable", "line"),
    [
        ("NPUKIT_POOL", "store stats"),
        ("NPUKIT_NAMESPACE", "store stats"),
        ("NPUKIT_NAMESPACE", "store bench"),
        ("NPUKIT_CLUSTER", "serve"),
        ("NPUKIT_RUNTIME", "hold --size 1M --for 1ms"),
        ("NPUKIT_BIND_MODE", "bind plan"),
        ("NPUKIT_BIND_CPUS", "bind topology"),
    ],
)
def test_a_bad_variable_is_wrong_usage_and_is_named(variable, line, monkeypatch):
    monkeypatch.setenv(variable, "a/b?")
    [said] = complaints(*line.split())
    assert said.startswith(variable)
