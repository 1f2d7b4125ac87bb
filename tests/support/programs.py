"""Running a program that must succeed."""

import subprocess


def run(*command, **options):
    """Its standard output. A failure shows the end of both streams."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-8000:]
    return done.stdout
