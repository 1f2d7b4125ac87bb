"""`npukit completion`, in the shells themselves."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = Path(sys.executable).parent / "npukit"

# Each is given the command, and then the words so far, as that shell would split them.
ASK = {
    "bash": """
        source <("$0" completion bash) && complete -p npukit >/dev/null || exit
        COMP_WORDS=(npukit "$@") COMP_CWORD=$#
        _npukit; echo "${COMPREPLY[*]}"
    """,
    "zsh": """
        compdef() { :; }
        source <("$0" completion zsh) || exit
        COMP_WORDS=(npukit "$@") COMP_CWORD=$#
        emulate sh
        _npukit; echo "${COMPREPLY[*]}"
    """,
}


@pytest.mark.parametrize("shell", ASK)
@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("s", "store serve snapshot"),
        ("--v", "--version"),
        ("store re", "resize remove retain replay"),
        ("store namespace ", "list set clear"),
        ("store namespace set a --q", "--quota"),
        ("store get --n", "--namespace"),
        ("store create --m", "--max-objects"),
        ("store destroy --force --p", "--pool"),
        ("snapshot top job.pickle -n 5 --b", "--by"),
        ("help sn", "snapshot"),
        ("help store cr", "create"),
        ("--json store --json cr", "create"),
        ("profile summary --t", "--top --to"),
        ("hold -d 0 --f", "--for"),
        ("hold --json re", "release"),
        ("hold --size 1G re", ""),
        ("hold --label list --k", "--keep"),
        ("hold --label = list --k", "--keep"),
        ("hold --runtime ", "ascend cuda host"),
        ("snapshot top f --at = pe", "peak peak-reserved"),
        ("snapshot top f --by=sta", "--by=stack"),
        ("snapshot top f --by st", "stack stream"),
        ("snapshot top f --by stack st", ""),
        ("completion ", "bash zsh"),
        ("hold --label l", ""),
        ("store put --pool p ", ""),
        ("bind run -- python --de", ""),
    ],
)
def test_what_is_offered(shell, line, offers):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    command = [shell, "-c", ASK[shell], COMMAND, *line.split(" ")]
    word = line.rpartition(" ")[2]
    offered = subprocess.check_output(command, text=True).split()
    if shell == "zsh":  # Its compgen leaves the matching to the shell.
        offered = [each for each in offered if each.startswith(word)]
    assert offered == offers.split()


def test_every_value_that_is_offered_is_taken():
    script = subprocess.check_output([COMMAND, "completion", "bash"], text=True)
    tried = 0
    for command, offers in re.findall(r"'npukit (.*?)'\).* offers='(.+)'", script):
        for option, values in re.findall(r",(-.*?)=([^,]*)", offers):
            for value in [*values.split(), "no-such-value"]:
                line = [COMMAND, *command.split(), option, value, "--no-such-flag"]
                said = subprocess.run(line, capture_output=True, text=True, check=False).stderr
                assert (f"{option}: " in said) == (value == "no-such-value"), (line, said)
                tried += 1
    assert tried > 50
