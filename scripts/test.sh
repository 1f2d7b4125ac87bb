# The test suites. Sourced by ./run.

# run_ctest PRESET [ARGUMENT...]
run_ctest() {
  local preset=$1
  shift
  ctest --test-dir "build/$preset" --parallel "$(nproc)" --output-on-failure --no-tests=error "$@"
}

test_cpp() {
  build release
  run_ctest release "$@"
}

test_python() {
  build release
  .venv/bin/python -m pytest -q "$@"
}

test_tsan() {
  build tsan store_threads_test device_test
  # TSan cannot start under the wide address randomisation of recent kernels.
  local fixed_addresses=(setarch "$(uname -m)" --addr-no-randomize)
  "${fixed_addresses[@]}" true 2>/dev/null || fixed_addresses=()
  local program
  for program in store/store_threads_test device/device_test; do
    TSAN_OPTIONS=halt_on_error=1 "${fixed_addresses[@]}" "build/tsan/tests/$program" \
      --gtest_filter='*Concurrent*' --gtest_brief=1
  done
}

test_asan() {
  build asan tests/all fuzz/all examples/all
  run_ctest asan "$@"
}

# The NEON kernels, cross-compiled and emulated.
test_neon() {
  install_packages g++-aarch64-linux-gnu qemu-user
  local source=/usr/src/googletest/googletest
  mkdir -p build/neon
  aarch64-linux-gnu-g++ -std=c++20 -O2 -static -Isrc -I$source -I$source/include \
    $source/src/gtest-all.cc $source/src/gtest_main.cc \
    src/store/core/copy/kernel.cpp tests/store/kernel_test.cpp tests/profile/byte_mask_test.cpp \
    -o build/neon/kernel_test 2>build/neon/log ||
    { cat build/neon/log >&2; return 1; }
  qemu-aarch64 build/neon/kernel_test
}

# PyTorch takes several gigabytes, so it gets an environment of its own.
pytest_with_torch() {
  [[ -x build/torch/bin/pip ]] || .venv/bin/python -m venv build/torch
  build/torch/bin/pip install --quiet torch numpy pytest pytest-timeout
  link_checkout build/torch/bin/python
  build/torch/bin/python -m pytest -q "$@"
}

test_torch() { pytest_with_torch tests/heavy/test_torch.py "$@"; }

# Both distributions, built by pip and used from outside the checkout.
test_package() {
  rm -rf build/package
  .venv/bin/python -m venv build/package
  build/package/bin/pip install --quiet . ./compat numpy pytest pytest-timeout
  build release
  build/package/bin/python -m pytest -q "$@"
}

# Pools of several GiB, in a small /dev/shm and under a real cgroup. It needs root.
test_large() {
  .venv/bin/python -m pytest -q tests/heavy/test_large.py "$@"
}

for suite_file in scripts/suites/*.sh; do
  source "$suite_file"
done

run_tests() {
  local suite=${1:-}
  shift || true
  if [[ -n $suite ]] && ! declare -F "test_$suite" >/dev/null; then
    say "There is no test suite named '$suite'."
    usage >&2
    exit 2
  fi
  setup
  if [[ -n $suite ]]; then
    "test_$suite" "$@"
  else
    test_cpp
    test_tsan
    test_python
  fi
}
