#!/usr/bin/env python3
"""Stands in for both msprof and the older msprof.py. journal.h lists the controls.

Every kernel that was reported takes 10 us, on the first device.
"""

import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

OLD = os.environ.get("NPUKIT_SIM_VERSION") == "7.0"
CORES = {"0": "AI_CORE", "1": "AI_CPU", "2": "AI_VECTOR_CORE", "4": "MIX_AIC", "5": "MIX_AIV"}
COLUMNS = ["Op Name", "OP Type", "Task Type", "Task Start Time(us)", "Task Duration(us)"]
FLAGS = {"--application", "--output", "--export", "--msproftx", "--ai-core", "--aic-metrics"}


def microseconds(ns):
    return f"{int(ns) // 1000}.{int(ns) % 1000:03}"


def event(name, pid, start, duration, **args):
    ts = int(start) / 1000 if OLD else microseconds(start)
    return {"name": name, "ph": "X", "pid": pid, "tid": 1, "ts": ts, "dur": duration, "args": args}


def export(profile, kinds):
    mode = os.environ.get("NPUKIT_SIM_MSPROF")
    if mode == "hang":
        (profile / "exporter").write_text(f"{os.getpid()}\n")
        time.sleep(600)
    if mode == "stubborn":  # It catches signals, and a child does the work.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        work = "sleep 0.3; echo $$ >exporter; exec sleep 600"
        subprocess.run(["sh", "-c", work], cwd=profile, check=False)
    if mode == "fail":
        sys.exit("[ERROR] the test asked for this failure")
    if mode == "nothing":
        return
    journal = profile / "host/journal"
    lines = journal.read_text("utf-8").splitlines() if journal.exists() else []
    entries = [line.split("\t") for line in lines]
    device = min(profile.glob("device_*"))
    number = device.name.removeprefix("device_")
    stamp = time.strftime("%Y%m%d%H%M%S")

    def file(kind, name, extension):
        folder = device / kind if OLD else profile / "mindstudio_profiler_output"
        folder.mkdir(exist_ok=True)
        return folder / f"{name}_{f'{number}_1_1' if OLD else stamp}.{extension}"

    rows = [[*COLUMNS, "Block Dim"]]
    events = [
        {"name": "process_name", "ph": "M", "pid": pid, "tid": 0, "args": {"name": name}}
        for pid, name in ((1, "Ascend Hardware"), (2, "MsprofTx"))
    ]
    for kind, start, *fields in entries:
        if kind == "kernel":
            core, blocks, op_type, name = fields
            rows.append([name, op_type, CORES[core], microseconds(start) + "\t", 10.0, blocks])
            events.append(event(name, 1, start, 10.0, **{"Task Type": CORES[core]}))
        else:
            events.append(event(fields[1], 2, start, (int(fields[0]) - int(start)) / 1000))
    if "summary" in kinds:
        with file("summary", "op_summary", "csv").open("w", newline="", encoding="utf-8") as out:
            csv.writer(out).writerows(rows)
    if "timeline" in kinds:
        if mode == "partial":
            sys.exit("[ERROR] the test asked for no timeline")
        file("timeline", "msprof", "json").write_text(json.dumps(events))


def launch(application, output):
    profile = output / f"PROF_000001_{time.strftime('%Y%m%d%H%M%S')}_{os.getpid()}"
    for side in ("host", "device_0"):
        (profile / side).mkdir(parents=True)
    environment = {**os.environ, "NPUKIT_SIM_PROF_LAUNCHER": str(profile)}
    subprocess.run(application.split(), env=environment, check=False)
    print("[INFO] Start export data.")
    export(profile, ("summary", "timeline"))


def main(program, arguments):
    if log := os.environ.get("NPUKIT_SIM_PROF_LOG"):
        with open(log, "a", encoding="utf-8") as out:
            print(program, *arguments, file=out)
    if program == "msprof.py":
        verb, kind, flag, folder = arguments
        assert (verb, flag) == ("export", "-dir"), arguments
        export(Path(folder), [kind])
        return
    flags = dict(argument.split("=", 1) for argument in arguments)
    assert flags.keys() <= FLAGS, flags
    if "--application" in flags:
        launch(flags["--application"], Path(flags["--output"]))
    else:
        assert flags["--export"] == "on", flags
        export(Path(flags["--output"]), ("summary", "timeline"))


if __name__ == "__main__":
    main(Path(sys.argv[0]).name, sys.argv[1:])
