# Builds what the benchmarks need, and runs them. Sourced by ./run.

bench() {
  case " $* " in
    *" --help "* | *" -h "*) make_venv ;;
    *)
      setup
      # Redis, iperf3, fio and pandas are baselines. Mooncake's wheel links to the two libraries.
      install_packages fio iperf3 libcurl4 libibverbs1 time
      .venv/bin/pip install --quiet pandas >&2
      build release bench_baseline bench_ready_pieces device_bench span_bench
      ;;
  esac
  exec .venv/bin/python -m bench "$@"
}
