# Builds what the benchmarks need, and runs them. Sourced by ./run.

source scripts/suites/engines.sh

# LMCache 0.5.7 is released as 0.5.7.post1. It wants an older OpenTelemetry than vLLM does, so the two
# cannot be resolved together, and it is installed over vLLM.
lmcache_env() {
  local env=$engine_envs/lmcache
  engine_env lmcache vllm==0.35.0 transformers==5.25.1 torch==2.14.0
  UV_SYSTEM_CERTS=1 "$env/bin/uv" pip install --quiet --only-binary=:all: --python "$env/bin/python" \
    lmcache==0.5.7.post1 >&2
}

bench() {
  case " $* " in
    *" --help "* | *" -h "*) make_venv ;;
    *)
      setup
      # Redis, iperf3, fio and pandas are baselines. Mooncake's wheel links to the two libraries.
      install_packages fio iperf3 libcurl4 libibverbs1 time
      .venv/bin/pip install --quiet pandas >&2
      build release bench_baseline device_bench span_bench
      # Each of these takes 8 GB, so only a benchmark that is named installs it.
      if [[ " $* " == *" serve "* ]]; then vllm_env; fi
      if [[ " $* " =~ \ (serve|prompts)\  && " $* " != *" --no-peers "* ]]; then lmcache_env; fi
      ;;
  esac
  exec .venv/bin/python -m bench "$@"
}
