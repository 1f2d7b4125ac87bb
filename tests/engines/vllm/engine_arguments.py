"""What a whole engine needs in order to run on `torch_platform`, in little memory."""

import vllm

IS_OLDEST = vllm.__version__.startswith("0.23.")

ARGUMENTS = {
    "dtype": "float32",
    "max_model_len": 512,
    "block_size": 16,
    "max_num_batched_tokens": 128,
    "max_num_seqs": 4,
    "enforce_eager": True,
    "compilation_config": {"custom_ops": ["none"]},
    "kernel_config": {} if IS_OLDEST else {"enable_jit_warmup": False},
}
