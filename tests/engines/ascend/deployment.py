"""vLLM's engine core in one process and its workers in others. Forking saves importing for each."""

import json
import multiprocessing
import os
import signal
import traceback
from collections import Counter
from concurrent.futures import Future
from contextlib import suppress
from itertools import count

from simulated_worker import RIGHT, SimulatedWorker
from vllm import ModelRegistry, SamplingParams
from vllm.config import KVTransferConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.models.llama import LlamaForCausalLM
from vllm.v1.engine.core import EngineCore
from vllm.v1.executor.abstract import Executor
from vllm.v1.request import Request
from vllm_ascend.distributed.kv_transfer.kv_pool.ascend_store import ascend_store_connector

BLOCK_TOKENS = 32
LAYERS = 4
TIMEOUT_SECONDS = 60

MODEL = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "float16",
    "hidden_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": LAYERS,
    "max_position_embeddings": 1024,
}
_engines = count()

# Given the class, vLLM starts no process to look at it.
ModelRegistry.register_model("LlamaForCausalLM", LlamaForCausalLM)


def engine_config(folder, extra, model, options):
    (folder / "config.json").write_text(json.dumps(MODEL | model))
    transfer = KVTransferConfig(
        kv_connector="AscendStoreConnector",
        kv_connector_module_path=ascend_store_connector.__name__,
        kv_role=options.pop("kv_role", "kv_both"),
        kv_load_failure_policy=options.pop("kv_load_failure_policy", "recompute"),
        kv_connector_extra_config={"backend": "memcache", "lookup_rpc_port": next(_engines)}
        | extra,
    )
    return EngineArgs(
        model=str(folder),
        skip_tokenizer_init=True,
        enforce_eager=True,
        async_scheduling=options.pop("async_scheduling", False),
        enable_prefix_caching=options.pop("enable_prefix_caching", False),
        block_size=BLOCK_TOKENS,
        max_num_batched_tokens=8 * BLOCK_TOKENS,
        max_num_seqs=8,
        distributed_executor_backend="mp",
        kv_transfer_config=transfer,
        **options,
    ).create_engine_config()


class Child:
    """An object in a process of its own. A call is a method's name, or a function of the object."""

    def __init__(self, kind, *arguments):
        self._pipe, theirs = multiprocessing.Pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                self._serve(theirs, kind(*arguments))
            except BaseException:
                theirs.send((traceback.format_exc(), None))
            finally:
                os._exit(1)
        theirs.close()

    @staticmethod
    def _serve(pipe, target):
        while True:
            call, arguments = pipe.recv()
            function = getattr(type(target), call) if isinstance(call, str) else call
            try:
                pipe.send((None, function(target, *arguments)))
            except Exception:
                pipe.send((traceback.format_exc(), None))

    def start(self, call, *arguments):
        self._pipe.send((call, arguments))

    def result(self):
        """Raises EOFError if the process has died."""
        assert self._pipe.poll(TIMEOUT_SECONDS), f"process {self.pid} hangs"
        failure, value = self._pipe.recv()
        if failure:
            raise RuntimeError(f"in process {self.pid}:\n{failure}")
        return value

    def call(self, call, *arguments):
        self.start(call, *arguments)
        return self.result()


class ForkingExecutor(Executor):
    supports_pp = True

    def _init_executor(self):
        rendezvous = f"file://{self.model_config.model}/rendezvous-{os.getpid()}"
        ranks = range(self.parallel_config.world_size)
        self.workers = [Child(SimulatedWorker, self.vllm_config, r, rendezvous) for r in ranks]
        self.computed_tokens = Counter()
        self.before_step = None

    def collective_rpc(self, method, timeout=None, args=(), kwargs=None, non_block=False):
        for worker in self.workers:
            worker.start(method, *args)
        return [worker.result() for worker in self.workers]

    def execute_model(self, step, non_block=False):
        if self.before_step:
            self.before_step, interference = None, self.before_step
            interference()
        self.computed_tokens.update(step.num_scheduled_tokens)
        outputs = self.collective_rpc("execute_model", args=(step,))
        self._output = Future()
        self._output.set_result(self.kv_output_aggregator.aggregate(outputs, len(outputs) - 1))
        return self._output

    def sample_tokens(self, grammar_output, non_block=False):
        return self._output

    def check_health(self):
        pass


class Engine:
    """Lives in a Child, and leads a process group that holds its workers."""

    def __init__(self, config):
        os.setpgid(0, 0)
        self._core = EngineCore(config, ForkingExecutor, False)
        self._executor = self._core.model_executor
        self._numbers = count()

    def computed(self, prompts, after_look_up=None, max_tokens=1):
        """Runs the prompts together, checks every byte read, and counts the tokens computed."""
        sampling, hasher = SamplingParams(max_tokens=max_tokens), self._core.request_block_hasher
        requests = [
            Request(str(next(self._numbers)), prompt, sampling, None, block_hasher=hasher)
            for prompt in prompts
        ]
        for request in requests:
            self._core.add_request(request)
        self._executor.before_step = after_look_up
        while self._core.scheduler.has_requests() or self._core.batch_queue:
            self._core.step_fn()
        assert self._core.scheduler.reset_prefix_cache()
        self.on_workers("settle")
        for request in requests:
            assert list(request.output_token_ids) == [RIGHT] * max_tokens, "wrong or lost tokens"
        return [self._executor.computed_tokens[request.request_id] for request in requests]

    def on_workers(self, call, *arguments):
        return self._executor.collective_rpc(call, args=arguments)

    def on_core(self, call, *arguments):
        return call(self._core, *arguments)

    def shutdown(self):
        self._core.scheduler.connector.shutdown()
        self.on_workers("shutdown")


class Deployment(Child):
    def __init__(self, config):
        super().__init__(Engine, config)

    def computed(self, *prompts, after_look_up=None, max_tokens=1):
        return self.call("computed", prompts, after_look_up, max_tokens)

    def on_workers(self, call, *arguments):
        return self.call("on_workers", call, *arguments)

    def kill(self):
        with suppress(ProcessLookupError, ChildProcessError):
            os.killpg(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
