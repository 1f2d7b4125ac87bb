# The engines that speak to MemCache, for `./run test engines`. engines.sh has engine_env.

# engine_alone NAME REQUIREMENT: adds an engine without its dependencies, which include kernels that
# only an accelerator's toolkit can install.
engine_alone() {
  local env=$engine_envs/$1
  UV_SYSTEM_CERTS=1 "$env/bin/uv" pip install --quiet --no-deps --python "$env/bin/python" "$2" >&2
}

# The stable release and the newest differ in how they use the store, and each needs its own vLLM.
engine_vllm_ascend() {
  engine_env ascend-0.23 vllm==0.23.0 transformers==5.5.4 torch==2.11.0 \
    pytest==9.2.0 pytest-timeout==2.4.0
  engine_alone ascend-0.23 vllm-ascend==0.23.0
  engine_env ascend vllm==0.35.0 transformers==5.19.0 torch==2.14.0 \
    pytest==9.2.0 pytest-timeout==2.4.0
  engine_alone ascend vllm-ascend==0.35.0rc1
  build release ascend_simulator
  local name
  for name in ascend-0.23 ascend; do
    "$engine_envs/$name/bin/python" -m pytest -q tests/engines/ascend "$@"
    "$engine_envs/$name/bin/python" -m pytest -q tests/engines/bind
  done
  "$engine_envs/ascend-0.23/bin/python" -m pytest -q tests/engines/vllm/test_vllm_0_23.py
  # Our own connector wraps the engine core, whose insides differ in the oldest vLLM it supports.
  "$engine_envs/ascend-0.23/bin/python" -m pytest -q tests/engines/vllm/test_vllm_{changes,resets}.py \
    -k 'path or apply_model or (resets_and_sleep and True) or sleep_waits'
}

# The list is what SGLang's storage back ends and memory pools import.
engine_sglang() {
  engine_env sglang torch==2.14.0 torchvision==0.29.2 transformers==5.19.0 \
    aiohttp==3.14.5 apache-tvm-ffi==0.1.11 blake3==1.0.12 compressed-tensors==0.18.0 einops==0.8.2 \
    fastapi==0.168.4 gguf==0.19.0 ipython==9.19.1 meteorjson==3.13.0 msgspec==0.23.0 \
    nvidia-ml-py==13.620.70 openai==2.8.0 partial-json-parser==0.2.1.1.post7 \
    prometheus-client==0.27.0 psutil==7.2.2 pybase64==1.5.3 python-multipart==0.0.37 pyzmq==27.3.0 \
    requests==2.34.2 scipy==1.17.1 sentencepiece==0.2.1 setproctitle==1.3.8 uvicorn==0.58.0 \
    uvloop==0.24.0 xxhash==4.1.0 zstandard==0.26.0 pytest==9.2.0 pytest-timeout==2.4.0
  engine_alone sglang sglang==1.0.1
  "$engine_envs/sglang/bin/python" -m pytest -q tests/engines/sglang "$@"
}
