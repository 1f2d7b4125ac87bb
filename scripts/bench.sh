# Builds what the benchmarks need, and runs them. Sourced by ./run.

source scripts/suites/engines.sh

# 0.33 is the newest vLLM that LMCache's connector runs in.
lmcache_env() {
  engine_env lmcache --only-binary=:all: lmcache==0.5.7.post1 vllm==0.33.0 transformers==5.19.0 torch==2.14.0
}

bench() {
  case " $* " in
    *" --help "* | *" -h "*) make_venv ;;
    *)
      setup
      # Redis, iperf3, fio and pandas are baselines. Mooncake's wheel links to the two libraries.
      install_packages fio iperf3 libcurl4 libibverbs1 time
      .venv/bin/pip install --quiet pandas >&2
      build release bench_baseline bench_ready_pieces device_bench span_bench writers_bench
      # Each of these takes 8 GB, so only a benchmark that is named installs it.
      if [[ " $* " == *" serve "* ]]; then vllm_env; fi
      if [[ " $* " =~ \ (serve|prompts)\  && " $* " != *" --no-peers "* ]]; then lmcache_env; fi
      ;;
  esac
  exec .venv/bin/python -m bench "$@"
}
