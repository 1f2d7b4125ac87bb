"""Reads README.md and docs/: their examples, command lines, links and anchors."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"

# The commands that test_examples_with_stand_ins.py runs, by kind.
WITH_STAND_INS = {
    "bind": r"npukit bind",
    "hold": r"npukit hold .*--for \d+h",
    "diff": r"npukit profile diff",
    "serve": r"^export NPUKIT_(SECRET|CLUSTER)|^npukit (serve|store (hosts|top|drain))|^curl ",
}

_FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)
_CODE_SPAN = re.compile(r"`([^`]+)`")


def blocks(text, *languages):
    """With no language, all of them."""
    return [
        re.sub(f"(?m)^{indent}", "", code)
        for indent, language, code in _FENCE.findall(text)
        if not languages or language in languages
    ]


def shell_commands(text):
    """Each is whole, however many lines it takes. Of a console, those after a prompt."""
    lines = "".join(blocks(text, "sh", "bash")).splitlines()
    lines += re.findall(r"^\$ (.*)", "".join(blocks(text, "console")), re.MULTILINE)
    commands, pending = [], ""
    for line in lines:
        pending += line
        try:
            words = shlex.split(pending, comments=True)
        except ValueError:  # It ends in a backslash, or within quotes.
            pending += "\n"
            continue
        commands += [pending] if words else []
        pending = ""
    assert not pending, f"a command does not end: {pending}"
    return commands


def npukit_command_lines(text):
    """The words after each `npukit`, in examples and in the text, as far as they are its own."""
    spans = _CODE_SPAN.findall(_FENCE.sub("", text))
    for code in [*shell_commands(text), *spans]:
        code = re.sub(r"\\\n|\n|\s#.*", " ", code)
        starts = r"(?:^|[(|;&/] ?|=\S* |--no-python )npukit (.*?)(?= -- | \\?[|>;&]|\)|$)"
        for line in re.findall(starts, code):
            yield [word.strip("[],") for word in line.split()]


def links(text):
    """Those within the repository, each as a path, which may be empty, and an anchor."""
    prose = _CODE_SPAN.sub("code", _FENCE.sub("", text))
    targets = re.findall(r"\]\(([^)\s]+)\)", prose)
    return [target.partition("#")[::2] for target in targets if "://" not in target]


def anchors(text):
    """As GitHub makes them."""
    found = []
    for heading in re.findall(r"^#+ (.*)", _FENCE.sub("", text), re.MULTILINE):
        words = re.sub(r"[^\w\- ]", "", re.sub(r"\]\(.*?\)", "", heading).lower())
        found.append(words.replace(" ", "-"))
    repeats = [found[:place].count(name) for place, name in enumerate(found)]
    return {
        f"{name}-{count}" if count else name for name, count in zip(found, repeats, strict=True)
    }
