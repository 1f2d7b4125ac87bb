# The inference engines, each driving the store with its own code. They take about 25 GB.

engine_envs=${NPUKIT_ENGINE_ENVS:-build/engines}

# engine_env NAME REQUIREMENT...: makes the environment $engine_envs/NAME, for this checkout.
engine_env() {
  local env=$engine_envs/$1
  shift
  if [[ ! -f $env/requirements.txt || $(<"$env/requirements.txt") != "$*" ]]; then
    say "Installing $*"
    [[ -x $env/bin/pip ]] || .venv/bin/python -m venv "$env"
    "$env/bin/pip" install --quiet uv==0.13.15 >&2
    UV_SYSTEM_CERTS=1 "$env/bin/uv" pip install --quiet --python "$env/bin/python" "$@" >&2
    echo "$*" >"$env/requirements.txt"
  fi
  link_checkout "$env/bin/python"
}

# vLLM depends on Transformers, so the two share an environment. The benchmark uses it too.
vllm_env() {
  engine_env vllm vllm==0.35.0 transformers==5.25.1 torch==2.14.0 peft==0.22.0 \
    pytest==9.2.0 pytest-timeout==2.4.0 pytest-xdist==3.9.0 vllm-router==0.1.17
}

engine_vllm() {
  vllm_env
  "$engine_envs/vllm/bin/python" -m pytest -q -n 2 --dist loadfile --no-loadscope-reorder tests/engines/vllm
}

# The newest release has an environment of its own, which also has NIXL.
newest_vllm_env() {
  engine_env vllm-0.36 vllm==0.36.0 transformers==5.27.1 torch==2.14.0 peft==0.22.0 \
    pytest==9.2.0 pytest-timeout==2.4.0 pytest-xdist==3.9.0 vllm-router==0.1.17 nixl==1.5.2
}

engine_vllm_0.36() {
  newest_vllm_env
  "$engine_envs/vllm-0.36/bin/python" -m pytest -q -n 2 --dist loadfile --no-loadscope-reorder tests/engines/vllm
}

# Dynamo's indexer and NIXL's UCX listen on every address, so they get only loopback. It needs root.
in_own_network() { unshare --net sh -c 'ip link set lo up && exec "$@"' - "$@"; }

engine_dynamo() {
  vllm_env
  engine_env dynamo ai-dynamo-runtime==1.6.1
  DYNAMO_PYTHON=$engine_envs/dynamo/bin/python in_own_network \
    "$engine_envs/vllm/bin/python" -m pytest -q tests/engines/vllm/proof_dynamo.py
}

engine_nixl() {
  newest_vllm_env
  in_own_network "$engine_envs/vllm-0.36/bin/python" -m pytest -q tests/engines/vllm/proof_nixl.py
}

engine_transformers() {
  vllm_env
  "$engine_envs/vllm/bin/python" -m pytest -q tests/engines/transformers
}

# The tutorial's commands run with no network, so its model is downloaded first. It needs root.
test_tutorial() {
  vllm_env
  "$engine_envs/vllm/bin/hf" download --quiet --exclude 'onnx/*' --exclude 'runs/*' \
    "$(sed -n 's/^model: //p' examples/tutorial/vllm.yaml)"
  unset PYTHONDONTWRITEBYTECODE
  .venv/bin/python -m pytest -q tests/heavy/test_tutorial.py "$@"
}

# test_engines [ENGINE...]
test_engines() {
  local known=(vllm vllm_0.36 dynamo nixl transformers vllm_ascend sglang) engine
  (($#)) || set -- "${known[@]}"
  set -- "${@//-/_}"
  for engine; do
    if [[ " ${known[*]} " != *" $engine "* ]]; then
      say "There is no engine named '$engine'. Choose from: ${known[*]}"
      exit 2
    fi
  done
  export VLLM_NO_USAGE_STATS=1 DO_NOT_TRACK=1 HF_HUB_DISABLE_TELEMETRY=1
  unset PYTHONDONTWRITEBYTECODE  # An engine would spend half a minute on each import.
  for engine; do
    say "Testing $engine"
    "engine_$engine"
  done
}
