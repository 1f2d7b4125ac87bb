"""The demo and the manual. An example in the manual is run, unless a reason for it is here."""

import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import npukit
import pytest
from support import manual

from bench.snapshot.workloads import fragmenting

pytest_plugins = ["simulated_host"]

PYTHON_NOT_RUN = {
    r"torch_npu|torch\.npu": "it needs torch_npu and a model",
    r"from transformers": "the suite engines runs it",
    r"LocalConfig\(": "test_memcache_config.py runs it",
    r"bind_cpus": "it needs a device, and would move this host's interrupts",
}

COMMANDS_NOT_RUN = {
    r"^\./run ": "it builds the checkout, or runs these tests",
    r"^(\S*pip|git|cmake|sudo|apt-get|dnf) |-m (pip|venv) ": "it installs",
    r"vllm serve|vllm-router|sglang|transformers|mmc-local\.conf": "the suite engines runs it",
    r"^(docker|helm|kubectl) ": "it needs a container engine or a Kubernetes cluster",
    r"--cpuset-cpus": "it is a part of a container's command line",
    "|".join(manual.WITH_STAND_INS.values()): "test_examples_with_stand_ins.py runs it",
    r"NPUKIT_RUNTIME=cuda": "it needs a GPU",
    r"\bPROGRAM\b": "it is a pattern, and the other examples here run that way",
    r"bench\.chart": "it needs the benchmarks' figures",
}

# No other program is started, whatever a page comes to say.
SAFE_TO_RUN = r"(source <\()?npukit "

# A log line, and the roles in a handshake.
NOT_COMMANDS = (["bound"], ["peer"], ["agent"])

# The simulator runs no kernels, so the store's spans are all that a profile of it has.
INFER = """
import os
os.environ["NPUKIT_SPANS"] = "ascend"
import npukit
npukit.Store(size="1M").put("key", bytes(300_000))
"""


def test_the_demo_checks_every_byte_and_leaves_nothing(python, root):
    before = npukit.list_pools()
    report = python(root / "examples/demo.py").stdout
    assert ", 0 with a wrong byte" in report and "all hold" in report
    assert [
        pool for pool in npukit.list_pools() if "demo" in pool.name and pool not in before
    ] == []


def reason_not_to_run(example, reasons):
    return next((why for pattern, why in reasons.items() if re.search(pattern, example)), None)


def each_page(that_has=lambda text: True):
    pages = [page for page in manual.PAGES if that_has(page.read_text())]
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


@pytest.fixture
def workplace(page, host, tmp_path, monkeypatch):
    """A folder with the files that the examples name, and simulated devices if they need some."""
    host.set("NPUKIT_RUNTIME", "host")
    if page.name in ("hold.md", "profile.md"):
        host.pose_as("ascend", "8.5")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    trace = manual.blocks((manual.ROOT / "docs/eviction.md").read_text(), "json")[0]
    Path("trace.jsonl").write_text(trace)
    Path("job.pickle").write_bytes(pickle.dumps(fragmenting()))
    Path("job.py").touch()
    Path("model.py").touch()
    Path("infer.py").write_text(INFER)


@each_page(lambda text: manual.blocks(text, "python"))
def test_the_python_in_the_docs_runs(page, python, workplace):
    for example in manual.blocks(page.read_text(), "python"):
        compile(example, page.name, "exec")
        if not reason_not_to_run(example, PYTHON_NOT_RUN):
            python(example)


@each_page(manual.shell_commands)
def test_the_commands_in_the_docs_run(page, workplace):
    if page == manual.TUTORIAL:
        pytest.skip("the suite tutorial runs it")
    for command in manual.shell_commands(page.read_text()):
        subprocess.run(["bash", "-nc", "--", command], check=True)
        if reason_not_to_run(command, COMMANDS_NOT_RUN):
            continue
        assert re.match(SAFE_TO_RUN, command), f"run it, or say why not: {command}"
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command], capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"


def commands_and_flags(path=()):
    program = Path(sys.executable).parent / "npukit"
    text = subprocess.check_output([program, *path, "--help"], text=True)
    yield path, ",".join(re.findall(r"^  (-\S+)", text, re.MULTILINE)).split(",")
    below = text.partition("\nSubcommands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  (\S+)", below, re.MULTILINE):
        yield from commands_and_flags((*path, name))


@pytest.fixture(scope="module")
def flags_by_command():
    return dict(commands_and_flags())


def unknown_words(words, flags_by_command):
    path = ()
    for word in words:
        if (*path, word) not in flags_by_command:
            break
        path += (word,)
    rest = words[len(path) :]
    flags = [word.partition("=")[0] for word in rest if re.match("--?[a-z]", word)]
    unknown = [flag for flag in flags if flag not in ("-h", "--help", *flags_by_command[path])]
    if any(other[:-1] == path for other in flags_by_command if other):
        unknown += [word for word in rest[:1] if re.fullmatch("[a-z][a-z-]*", word)]
    return unknown


@each_page()
def test_the_docs_name_only_real_commands_and_flags(page, flags_by_command):
    for words in manual.npukit_command_lines(page.read_text()):
        if words[:1] not in NOT_COMMANDS:
            assert unknown_words(words, flags_by_command) == [], " ".join(words)


def test_a_wrong_command_or_flag_would_be_noticed(flags_by_command):
    text = "`npukit store fetch`\n```sh\nA=1 npukit serve --size 1G \\\n  --dusk x | b --c\n```\n"
    found = [unknown_words(words, flags_by_command) for words in manual.npukit_command_lines(text)]
    assert found == [["--dusk"], ["fetch"]]


@each_page()
def test_links_and_anchors_resolve(page):
    for path, anchor in manual.links(page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in manual.anchors(target.read_text()), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    linked = {manual.ROOT / path for path, _ in manual.links(manual.PAGES[0].read_text())}
    assert [page.name for page in manual.PAGES[1:] if page not in linked] == []


def test_the_type_stub_names_what_the_extension_has(root):
    stub = (root / "python/npukit/_core.pyi").read_text()
    for name in ("Store", "View", "MemcacheCalls"):
        body = re.search(rf"class {name}:\n(.*?)(?:\n\n|\Z)", stub, re.DOTALL)[1]
        public = {member for member in vars(getattr(npukit._core, name)) if member[0] != "_"}
        assert set(re.findall(r"def ([a-z]\w*)", body)) == public
