"""What a shared library exports."""

import subprocess

# Beside its PyInit function. It must be unique, or the extensions would not share it.
EXPORTS = {"npukit::span_sink": "UNIQUE"}


def exported_symbols(file):
    """The binding of each, by name."""
    command = ["readelf", "--wide", "--demangle", "--dyn-syms", str(file)]
    rows = [line.split(None, 7) for line in subprocess.check_output(command, text=True).split("\n")]
    return {
        row[7]: row[4]
        for row in rows
        if len(row) == 8 and row[6].isdigit() and row[4] != "LOCAL"  # The rest are imports.
    }
