# `./run test fuzz [TARGET...]`: each parser under libFuzzer, for NPUKIT_FUZZ_SECONDS (300).

# run_fuzzer TARGET. What it learns stays in build/fuzz/corpus, and what fails in build/fuzz/found.
run_fuzzer() {
  local target=$1 program=("build/fuzz/fuzz/fuzz_$1") scratch status=0
  [[ $target == config ]] && program=(.venv/bin/python fuzz/config.py)
  [[ -f fuzz/$target.dict ]] && program+=("-dict=fuzz/$target.dict")
  mkdir -p "build/fuzz/corpus/$target" build/fuzz/found
  scratch=$(mktemp -d /dev/shm/fuzz-XXXXXX)  # Syncs cost nothing there.
  say "Fuzzing $target"
  TMPDIR=$scratch UBSAN_OPTIONS=print_stacktrace=1 "${program[@]}" \
    -max_total_time="${NPUKIT_FUZZ_SECONDS:-300}" -max_len=4096 -timeout=10 -malloc_limit_mb=256 \
    -artifact_prefix="build/fuzz/found/$target-" "build/fuzz/corpus/$target" "fuzz/seeds/$target" \
    2>"build/fuzz/$target.log" || status=$?
  rm -rf "$scratch"
  if ((status == 0)); then
    grep -w DONE "build/fuzz/$target.log"
  else
    grep -vE '^#[0-9]+\s+(NEW|REDUCE|pulse)' "build/fuzz/$target.log" >&2
  fi
  return "$status"
}

test_fuzz() {
  local targets=("$@") target failed=()
  (($#)) || mapfile -t targets < <(ls fuzz/seeds)
  for target in "${targets[@]}"; do
    [[ -d fuzz/seeds/$target ]] && continue
    say "There is no fuzz target named '$target'. There are: $(ls fuzz/seeds | xargs)"
    return 2
  done
  for target in "${targets[@]}"; do
    if [[ $target == config ]]; then
      .venv/bin/python -m pip install --quiet atheris
    else
      install_packages clang-19 libclang-rt-19-dev llvm-19  # The last names a report's lines.
      build fuzz "fuzz_$target"
    fi
    run_fuzzer "$target" || failed+=("$target")
  done
  ((${#failed[@]} == 0)) && return
  say "Faults in: ${failed[*]}. Fix each, and move its input from build/fuzz/found to fuzz/faults/TARGET."
  return 1
}
