# The tutorial's shell: npukit, and a vLLM that runs on the CPU. Source it from the checkout's root.

PATH=$PWD/.venv/bin:$(realpath "${NPUKIT_ENGINE_ENVS:-build/engines}")/vllm/bin:$PATH

# vLLM's wheel has no kernels for a CPU, so a plugin from the tests supplies them.
export PYTHONPATH=$PWD/tests/engines/vllm VLLM_PLUGINS=torch_platform
export TORCHDYNAMO_DISABLE=1 VLLM_CPU_OMP_THREADS_BIND=nobind

# Nothing is reported to vLLM's makers, and its processes talk on loopback.
export VLLM_NO_USAGE_STATS=1 HF_HUB_DISABLE_TELEMETRY=1
export VLLM_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo
