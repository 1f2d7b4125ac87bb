# The tools that build wheels: conda-forge's compilers for glibc 2.28, and its Pythons.

# Runs a talkative command, and shows the end of its output only if it fails.
logged() {
  "$@" >"$packaging/log" 2>&1 && return
  tail -n 40 "$packaging/log" >&2
  say "$1 failed. All of its output is in $packaging/log"
  exit 1
}

# is_made FOLDER RECIPE: whether mark_made has said the same. If not, the folder is removed.
is_made() {
  [[ -f $1/.recipe && $(<"$1/.recipe") == "$2" ]] && return
  rm -rf "$1"
  return 1
}

mark_made() { printf '%s' "$2" >"$1/.recipe"; }

conda_platform() { echo "linux-${1/x86_64/64}"; }

# conda_env FOLDER ARGUMENT...
conda_env() {
  local folder=$1
  shift
  is_made "$folder" "$*" && return
  logged micromamba create --yes --no-pyc --prefix "$folder" --override-channels -c conda-forge "$@"
  mark_made "$folder" "$*"
}

# The back end is pure Python, so one copy serves every version.
make_packaging_tools() {
  local backend recipe
  mapfile -t backend < <(sed -n 's/^requires = //p' pyproject.toml | grep -o '"[^"]*"' | tr -d '"')
  recipe="${backend[*]} $(<scripts/packaging/requirements.txt)"
  is_made "$packaging/tools" "$recipe" && return
  say "Installing the packaging tools"
  "${PYTHON:-python3}" -m venv "$packaging/tools"
  local pip=("$packaging/tools/bin/pip" install --quiet --disable-pip-version-check)
  "${pip[@]}" -r scripts/packaging/requirements.txt "${backend[@]}" >&2
  rm -rf "$packaging/backend"
  # The last three are what Python 3.10 lacks.
  "${pip[@]}" --target "$packaging/backend" build "${backend[@]}" exceptiongroup tomli typing-extensions >&2
  mark_made "$packaging/tools" "$recipe"
}

# foreign_env ARCHITECTURE FOLDER PACKAGE...: packages that run on that architecture and glibc 2.28.
foreign_env() {
  CONDA_OVERRIDE_GLIBC=2.28 conda_env "$2" --platform "$(conda_platform "$1")" "${@:3}"
}

# make_python ARCHITECTURE VERSION
make_python() { foreign_env "$1" "$packaging/$1/python$2" "python=$2"; }

# make_compiler ARCHITECTURE: the compiler, and a CMake toolchain file for it.
make_compiler() {
  local root=$packaging/$1 platform
  platform=$(conda_platform "$1")
  conda_env "$root/compiler" "gxx_impl_$platform=14.3" "sysroot_$platform=2.28" patchelf
  # Its own specs would put this folder on the run-time search path of all that it links.
  rm -f "$root"/compiler/lib/gcc/*/*/specs
  sed "s|@ARCHITECTURE@|$1|" scripts/packaging/toolchain.cmake.in >"$root/toolchain.cmake"
}
