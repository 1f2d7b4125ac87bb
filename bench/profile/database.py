"""Generates torch_npu's database of the run that kernel_details.py writes as a CSV.

Each task has a row in CANN_API, PYTORCH_API and CONNECTION_IDS for its launch. There are no
counters, which `summary` does not read.
"""

import sqlite3
from collections import defaultdict
from contextlib import closing
from itertools import count
from pathlib import Path

from bench.profile.kernel_details import ROWS_PER_STEP, tasks

SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE STRING_IDS (id INTEGER PRIMARY KEY, value TEXT);
CREATE TABLE ENUM_API_TYPE (id INTEGER PRIMARY KEY, name TEXT);
CREATE TABLE STEP_TIME (id INTEGER, startNs INTEGER, endNs INTEGER);
CREATE TABLE TASK (startNs INTEGER, endNs INTEGER, deviceId INTEGER, connectionId INTEGER,
    globalTaskId INTEGER, globalPid INTEGER, taskType INTEGER, contextId INTEGER, streamId INTEGER,
    taskId INTEGER, modelId INTEGER);
CREATE INDEX TaskIndex ON TASK (startNs, globalTaskId);
CREATE TABLE COMPUTE_TASK_INFO (name INTEGER, globalTaskId INTEGER PRIMARY KEY, blockDim INTEGER,
    mixBlockDim INTEGER, taskType INTEGER, opType INTEGER, inputFormats INTEGER,
    inputDataTypes INTEGER, inputShapes INTEGER, outputFormats INTEGER, outputDataTypes INTEGER,
    outputShapes INTEGER, attrInfo INTEGER);
CREATE TABLE COMMUNICATION_OP (opName INTEGER, startNs INTEGER, endNs INTEGER, connectionId INTEGER,
    groupName INTEGER, opId INTEGER PRIMARY KEY, relay INTEGER, retry INTEGER, dataType INTEGER,
    algType INTEGER, count NUMERIC, opType INTEGER);
CREATE TABLE CANN_API (startNs INTEGER, endNs INTEGER, type INTEGER, globalTid INTEGER,
    connectionId INTEGER PRIMARY KEY, name INTEGER);
CREATE TABLE PYTORCH_API (startNs TEXT, endNs TEXT, globalTid INTEGER, connectionId INTEGER,
    name INTEGER, sequenceNumber INTEGER, fwdThreadId INTEGER, inputDtypes INTEGER,
    inputShapes INTEGER, callchainId INTEGER, type INTEGER);
CREATE TABLE CONNECTION_IDS (id INTEGER, connectionId INTEGER);
INSERT INTO ENUM_API_TYPE VALUES (10000, 'node');
"""
NONE = 4294967295
THREAD = 13471134862269421
HOST_LEAD_NS = 500_000


def write(path: Path, rows: int) -> None:
    text: dict[str, int] = defaultdict(count().__next__)
    steps: dict[int, list[int]] = {}
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(SCHEMA)

        def insert(table: str, *values: int | str | None) -> None:
            database.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(values))})", values)

        for row, (kernel, _, start, duration) in enumerate(tasks(rows)):
            end, launch = start + duration, start - HOST_LEAD_NS
            name, op_type, core = text[kernel.name], text[kernel.op_type], text[kernel.core]
            steps.setdefault(row // ROWS_PER_STEP, [launch, 0])[1] = launch + 900
            insert("TASK", start, end, 0, row, row, 3136493, core, NONE, 2, row % 65536, NONE)
            insert("CANN_API", launch + 100, launch + 800, 10000, THREAD, row, text["launch"])
            insert("PYTORCH_API", launch, launch + 900, THREAD, row, op_type, *[None] * 5, 50001)
            insert("CONNECTION_IDS", row, row)
            if kernel.shape:
                forms = text["ND;ND"], text["DT_BF16"], text[f'"{kernel.shape};{kernel.shape}"']
                insert("COMPUTE_TASK_INFO", name, row, 40, 0, core, op_type, *forms, *forms, 0)
            else:
                insert("COMMUNICATION_OP", name, start, end, row, 0, row, 0, 0, 4, 0, 4096, op_type)
        for step, times in steps.items():
            insert("STEP_TIME", step, *times)
        for value, number in text.items():
            insert("STRING_IDS", number, value)
