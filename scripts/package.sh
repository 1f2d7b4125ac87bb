# Builds the source archives and the wheels into dist/. Sourced by ./run.

packaging=$PWD/build/packaging
source scripts/packaging/toolchain.sh
source scripts/packaging/sources.sh
source scripts/packaging/libraries.sh

# Wheels are built from the archive, which proves that it is complete.
make_source_archives() {
  logged "$packaging/tools/bin/python" -m build --no-isolation --sdist --outdir "$packaging/dist" .
  logged "$packaging/tools/bin/python" -m build --no-isolation --outdir "$packaging/dist" compat
  mkdir "$packaging/work/source"
  tar -x -f "$packaging"/dist/npukit-*.tar.gz -C "$packaging/work/source" --strip-components 1
}

# make_wheel ARCHITECTURE PYTHON_VERSION
make_wheel() {
  local architecture=$1 version=$2 work=$packaging/work
  say "Building the $architecture wheel for Python $version"
  make_python "$(uname -m)" "$version"
  make_python "$architecture" "$version"
  # The versions share a build folder, so that only the bindings are compiled again.
  rm -rf "$work/$architecture/CMakeCache.txt" "$work/unchecked"
  _PYTHON_HOST_PLATFORM=linux-$architecture \
    SETUPTOOLS_EXT_SUFFIX=.cpython-${version/./}-$architecture-linux-gnu.so \
    CMAKE_BUILD_PARALLEL_LEVEL=$(nproc) CMAKE_TOOLCHAIN_FILE=$packaging/$architecture/toolchain.cmake \
    PYTHONPATH=$packaging/backend \
    logged "$packaging/$(uname -m)/python$version/bin/python" -s -m build --wheel --no-isolation \
    --skip-dependency-check --outdir "$work/unchecked" "$work/source" \
    -C "build-dir=$work/$architecture" \
    -C "cmake.define.Python_INCLUDE_DIR=$packaging/$architecture/python$version/include/python$version" \
    -C "cmake.define.NPUKIT_BUNDLED_LICENSES=$packaging/sources/licenses"
  PATH=$packaging/$architecture/compiler/bin:$PATH logged "$packaging/tools/bin/auditwheel" repair \
    --plat auto --only-plat --wheel-dir "$packaging/dist" "$work"/unchecked/*.whl
  # auditwheel can be told only this machine's platforms, so the one that it found is checked.
  compgen -G "$packaging/dist/npukit-*-cp${version/./}-manylinux_2_28_$architecture.whl" >/dev/null ||
    { say "auditwheel did not find the wheel to be manylinux_2_28. See $packaging/log"; exit 1; }
}

package() {
  local architectures=(x86_64 aarch64) versions=(3.10 3.11 3.12 3.13) architecture version
  case $* in
    '' | --native) ;;
    -h | --help) usage; return ;;
    *) usage >&2; exit 2 ;;
  esac
  command -v micromamba >/dev/null ||
    { say "Wheels are built with conda-forge's compilers, which need micromamba. 'pip install . ./compat' does not."; exit 1; }
  install_packages ca-certificates ccache cmake dpkg-dev gcc git libc6-dev make ninja-build perl python3-venv tcl xz-utils
  make_packaging_tools
  if [[ $* == --native ]]; then
    architectures=("$(uname -m)")
    versions=("$("$packaging/tools/bin/python" -c 'import sysconfig; print(sysconfig.get_python_version())')")
  fi
  rm -rf "$packaging/work" "$packaging/dist"
  mkdir -p "$packaging/work"
  make_source_archives
  fetch_sources
  for architecture in "${architectures[@]}"; do
    make_compiler "$architecture"
    make_libraries "$architecture"
    for version in "${versions[@]}"; do make_wheel "$architecture" "$version"; done
  done
  mkdir -p dist
  rm -f dist/npukit[-_]*.whl dist/npukit[-_]*.tar.gz
  mv "$packaging"/dist/* dist/
  ls dist/npukit*
}
