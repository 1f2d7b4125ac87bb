# Installs and builds whatever is missing or out of date. Sourced by ./run.

say() { printf '==> %s\n' "$*" >&2; }

# Installs those of the named Debian packages that are missing. Elsewhere it can only list them.
install_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    say "This is not Debian or Ubuntu. Install your distribution's equivalents of: $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || { say "There is no sudo. As root, run: apt-get install ${missing[*]}"; exit 1; }
    as_root=(sudo)
  fi
  say "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

make_venv() {
  cmp -s requirements-dev.txt .venv/requirements-dev.txt && return
  say "Making .venv"
  [[ -x .venv/bin/pip ]] || "${PYTHON:-python3}" -m venv .venv
  .venv/bin/pip install --quiet -r requirements-dev.txt >&2
  cp requirements-dev.txt .venv/
}

# build PRESET [TARGET...]
build() {
  local preset=$1
  shift
  [[ -f build/$preset/build.ninja ]] || cmake --preset "$preset" --log-level=WARNING >/dev/null
  cmake --build "build/$preset" --parallel "$(nproc)" ${1:+--target "$@"} >&2
}

# Points the environment of the given Python at this checkout, so that an edit needs no reinstall.
link_checkout() {
  local site
  site=$("$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
  printf '%s\n' "$PWD/python" "$PWD/compat" >"$site/npukit-checkout.pth"
  cp compat/npukit_memcache.pth "$site/"  # Python reads these in name order, so after the paths.
  # Entry points, such as the vLLM plugin's, are found only through a distribution's metadata.
  mkdir -p "$site/npukit.dist-info"
  { printf 'Metadata-Version: 2.1\nName: npukit\n'; sed -n 's/^version = "\(.*\)"/Version: \1/p' pyproject.toml; } \
    >"$site/npukit.dist-info/METADATA"
  sed -n '/^\[project\.entry-points\./,/^$/ { s/project\.entry-points\.//; s/"//g; p }' pyproject.toml \
    >"$site/npukit.dist-info/entry_points.txt"
  # The command that compat/pyproject.toml declares.
  local scripts
  scripts=$("$1" -c 'import sysconfig; print(sysconfig.get_path("scripts"))')
  printf '#!%s/python\nfrom npukit_memcache.meta.command import main\nraise SystemExit(main())\n' "$scripts" \
    >"$scripts/mmc_meta_service"
  chmod +x "$scripts/mmc_meta_service"
}

setup() {
  local packages
  mapfile -t packages <scripts/debian-packages.txt
  install_packages "${packages[@]}"
  make_venv
  build release npukit_command npukit_python
  ln -sf ../../build/release/npukit .venv/bin/npukit
  link_checkout .venv/bin/python
}
