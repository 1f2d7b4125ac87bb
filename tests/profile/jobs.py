"""Made-up jobs, saved in each of the profiler's forms, and the command that reads them."""

import csv
import json
import sqlite3
import subprocess
import sys
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

EPOCH_NS = 1_764_246_877_073_000_001
# The host launches a task this long before it starts, so a step's tasks outlast the host's step.
HOST_LEAD_US = 150


@dataclass
class Task:
    """Times are in microseconds."""

    name: str
    start: float
    time: float
    core: str = "AI_CORE"
    step: int | None = None
    shapes: str = "8,8"
    device: int = 0
    counters: dict[str, float] = field(default_factory=dict)

    @property
    def op_type(self):
        return self.name.partition("__")[0] + "_" if self.core == "HCCL" else self.name

    @property
    def start_ns(self):
        return EPOCH_NS + round(self.start * 1000)

    @property
    def launch_ns(self):
        return self.start_ns - HOST_LEAD_US * 1000


def job(steps, first=1):
    """Each step is its idle, compute and communication time, in that order."""
    tasks, now = [], 0
    for step, (idle, compute, communication) in enumerate(steps, first):
        now += idle
        tasks.append(Task("MatMul", now, compute * 0.75, step=step))
        if communication:
            name = f"hcom_allReduce__7_{step}_1"
            tasks.append(Task(name, now + compute * 0.75, communication, "HCCL", step, "N/A"))
        now += compute + communication
        tasks.append(Task("ArgMax", now - compute / 4, compute / 4, "AI_VECTOR_CORE", step))
    return tasks


def _made(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(path)


def _us(nanoseconds):
    return f"{nanoseconds // 1000}.{nanoseconds % 1000:03}"


def _host_steps(tasks):
    launches = defaultdict(list)
    for task in tasks:
        launches[task.step].append(task.launch_ns)
    return [(step, min(at), max(at) + 1000) for step, at in launches.items() if step is not None]


def save_table(path, tasks):
    counters = sorted({name for task in tasks for name in task.counters})
    titles = {"aic_total_time": "aicore_time(us)", "aiv_total_time": "aiv_time(us)"}
    with _made(path).open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(
            [
                "Step Id",
                "Device_id",
                "Name",
                "Type",
                "Accelerator Core",
                "Start Time(us)",
                "Duration(us)",
                "Input Shapes",
                *(titles.get(name, name) for name in counters),
            ]
        )
        for t in tasks:
            writer.writerow(
                [
                    t.step,
                    t.device,
                    t.name,
                    t.op_type,
                    t.core,
                    _us(t.start_ns) + "\t",
                    t.time,
                    f'"{t.shapes}"',
                    *(t.counters.get(name, "N/A") for name in counters),
                ]
            )
    return path


SCHEMA = """
CREATE TABLE STRING_IDS (id INTEGER PRIMARY KEY, value TEXT);
CREATE TABLE TASK (startNs, endNs, deviceId, connectionId, globalTaskId, streamId, modelId);
CREATE TABLE COMPUTE_TASK_INFO (name, globalTaskId INTEGER PRIMARY KEY, taskType, opType,
    inputShapes);
CREATE TABLE COMMUNICATION_SCHEDULE_TASK_INFO (name, globalTaskId, taskType, opType);
CREATE TABLE COMMUNICATION_OP (opName, startNs, endNs, connectionId, opType);
CREATE TABLE TASK_PMU_INFO (globalTaskId, name, value);
CREATE TABLE CANN_API (startNs, endNs, type, connectionId, name);
CREATE TABLE ENUM_API_TYPE (id, name);
CREATE TABLE STEP_TIME (id, startNs, endNs);
INSERT INTO ENUM_API_TYPE VALUES (10000, 'node');
"""


def save_database(path, tasks, then=""):
    """`then` is SQL that changes it afterwards."""
    text = defaultdict(count(0, 3).__next__)
    with closing(sqlite3.connect(_made(path))) as database, database:
        database.executescript(SCHEMA)

        def insert(table, *values):
            database.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(values))})", values)

        for number, t in reversed(list(enumerate(tasks))):
            times, link = (t.start_ns, t.start_ns + round(t.time * 1000)), 2 * number
            name, kinds = text[t.name], (text[t.core], text[t.op_type])
            insert("TASK", *times, t.device, link, number, 2, 4294967295)
            insert("CANN_API", t.launch_ns, t.launch_ns + 500, 10000, link, text["launch"])
            if t.core == "HCCL":
                insert("COMMUNICATION_OP", name, *times, link, text[t.op_type])
            elif t.name.endswith("AicpuKernel"):
                insert("COMMUNICATION_SCHEDULE_TASK_INFO", name, number, *kinds)
            else:
                insert("COMPUTE_TASK_INFO", name, number, *kinds, text[f'"{t.shapes}"'])
            for counter, value in t.counters.items():
                scale = 1000 if counter.endswith("time") else 1
                insert("TASK_PMU_INFO", number, text[counter], value * scale)
        for step in _host_steps(tasks):
            insert("STEP_TIME", *step)
        for value, number in text.items():
            insert("STRING_IDS", number, value)
        database.executescript(then)
    return path


def save_timeline(path, tasks):
    def event(phase, name, process, start, **more):
        return {"ph": phase, "name": name, "pid": process, "tid": 0, "ts": _us(start), **more}

    def naming(kind, process, name):
        return {"ph": "M", "name": f"{kind}_name", "pid": process, "tid": 0, "args": {"name": name}}

    events = [naming("process", 1, "Python")]
    for step, start, end in _host_steps(tasks):
        events.append(event("X", f"ProfilerStep#{step}", 1, start, dur=(end - start) / 1000))
    for number, t in enumerate(tasks):
        process = (640 if t.core == "HCCL" else 320) + t.device
        arguments = {} if t.core == "HCCL" else {"Task Type": t.core}
        events.append(event("X", t.name, process, t.start_ns, dur=t.time, args=arguments))
        events.append(event("s", "torch_to_npu", 1, t.launch_ns, cat="async_npu", id=number))
        events.append(event("f", "torch_to_npu", process, t.start_ns, cat="async_npu", id=number))
    for device in {task.device for task in tasks}:
        events.append(naming("process", 320 + device, "Ascend Hardware"))
        events.append(naming("process", 640 + device, "HCCL"))
        events.append(naming("thread", 640 + device, "Group 0 Communication"))
    _made(path).write_text(json.dumps(events))
    return path


FORMS = {
    "kernel_details.csv": save_table,
    "ascend_pytorch_profiler.db": save_database,
    "trace_view.json": save_timeline,
}


def save_ranks(folder, ranks, form="kernel_details.csv"):
    for rank, tasks in enumerate(ranks):
        FORMS[form](f"{folder}/rank{rank}/ASCEND_PROFILER_OUTPUT/{form}", tasks)
        Path(f"{folder}/rank{rank}/profiler_info_{rank}.json").write_text("{}")
    return folder


def run(*arguments, status=0):
    command = [Path(sys.executable).with_name("npukit"), "profile", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def answer(*arguments, status=0):
    return json.loads(run(*arguments, "--json", status=status).stdout)
