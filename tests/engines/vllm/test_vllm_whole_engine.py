"""A real model in whole engines, each in its own processes."""

import json
import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(900)

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHELVES = "".join(f"Shelf {n} holds {n * 7 % 31} jars. " for n in range(20))
FIRST, SECOND = SHELVES + "Shelf 3 holds", SHELVES + "The number of jars on shelf 11 is"

_plain_answers = {}  # An engine takes half a minute to start.


@pytest.fixture
def ask(python, documented_flag):
    flag = documented_flag | {"kv_connector_extra_config": {"size": "64M"}}

    def run(text, seed, connector=True, **settings):
        settings |= {"model": MODEL, "kv_transfer_config": flag if connector else None}
        done = python(
            Path(__file__).with_name("whole_engine.py"),
            json.dumps(settings),
            json.dumps([text]),
            PYTHONHASHSEED=str(seed),
            VLLM_ENABLE_V1_MULTIPROCESSING="0",
            VLLM_CPU_OMP_THREADS_BIND="nobind",
            OMP_NUM_THREADS="1",
        )
        return json.loads(re.search(r"^ANSWERS (.*)", done.stdout, re.MULTILINE)[1])[0]

    return run


@pytest.mark.parametrize(
    "parallel", [{}, {"pipeline_parallel_size": 2}, {"tensor_parallel_size": 3}], ids=str
)
def test_a_new_engine_loads_the_prefix_and_answers_alike(ask, parallel):
    assert ask(FIRST, seed=1, **parallel)["cached"] == 0
    warm = ask(SECOND, seed=2, **parallel)
    assert warm["cached"] >= warm["prompt"] - 32 > 128
    if SECOND not in _plain_answers:
        _plain_answers[SECOND] = ask(SECOND, seed=3, connector=False)["text"]
    assert warm["text"] == _plain_answers[SECOND] != ""
