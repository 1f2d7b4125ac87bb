# Formatters and linters. Sourced by ./run.

lint() {
  setup
  local sources
  mapfile -t sources < <(find include src compat python tests fuzz bench examples \( -name '*.h' -o -name '*.cpp' \) | sort)
  if [[ ${1:-} == --fix ]]; then
    .venv/bin/clang-format -i "${sources[@]}"
    .venv/bin/ruff check --quiet --fix-only
    .venv/bin/ruff format --quiet
  fi
  say "Includes, clang-format, ruff and mypy"
  .venv/bin/python scripts/check_includes.py
  .venv/bin/clang-format --dry-run --Werror "${sources[@]}"
  .venv/bin/ruff format --check --quiet
  .venv/bin/ruff check --quiet
  .venv/bin/mypy
  say clang-tidy
  # What the build compiles, which is mostly batches of files: each header is then parsed once a batch.
  sed -n 's/^ *"file": "\(.*\)",\?$/\1/p' build/release/compile_commands.json | grep -v 'nanobind' | sort -u |
    xargs -d '\n' -P "$(nproc)" -n 1 .venv/bin/clang-tidy --quiet -p build/release --config-file=.clang-tidy \
      --extra-arg=-Wno-unknown-warning-option --extra-arg=-fno-caret-diagnostics
}
