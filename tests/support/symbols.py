"""What an extension exports."""

import subprocess


def unexpected_exports(extension):
    command = ["readelf", "--wide", "--demangle", "--dyn-syms", str(extension)]
    rows = [line.split(None, 7) for line in subprocess.check_output(command, text=True).split("\n")]
    bindings = {row[7]: row[4] for row in rows if len(row) == 8 and row[6].isdigit()}
    assert bindings.pop("PyInit_" + extension.name.split(".")[0]) == "GLOBAL"
    # Were it not unique, the extensions that have it would not share it.
    assert bindings.pop("npukit::span_sink", "UNIQUE") == "UNIQUE"
    return [name for name, binding in bindings.items() if binding != "LOCAL"]
