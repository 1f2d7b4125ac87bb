# `./run test arm`: the C++ tests on aarch64. Elsewhere they are cross-compiled and emulated.

# apt for arm64, with a state of its own, so that the machine's architectures stay as they are.
arm_apt() {
  local state=$PWD/build/arm/apt
  mkdir -p "$state"/{lists,archives}/partial
  touch "$state/status"
  apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)" \
    -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state" "$@" >&2
}

# Unpacks the arm64 builds of our libraries in build/arm/root. They are never installed.
fetch_arm_libraries() {
  local root=$PWD/build/arm/root packages archive link
  cmp -s scripts/debian-packages.txt build/arm/packages.txt && return
  mapfile -t packages < <(grep -- '-dev$' scripts/debian-packages.txt | grep -v '^python')
  say "Fetching Debian's arm64 libraries"
  arm_apt update
  arm_apt install --download-only --no-install-recommends -y libc6-dev libstdc++6 "${packages[@]}"
  rm -rf "$root"
  mkdir -p "$root/usr/lib"
  ln -s usr/lib "$root/lib"
  for archive in build/arm/apt/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$archive" | tar -x -C "$root" --keep-directory-symlink
  done
  # QEMU prefers any file under this root to the machine's, so only libraries may stay.
  rm -rf "$root"/{bin,sbin,etc,var} build/arm/apt/archives
  find "$root" -type l -lname '/*' | while read -r link; do
    ln -sfnr "$root$(readlink "$link")" "$link"
  done
  cp scripts/debian-packages.txt build/arm/packages.txt
}

# The static QEMU is the one whose forked children can start threads. It is only unpacked, since
# installing it registers binfmt handlers.
fetch_arm_emulator() {
  [[ -x build/arm/qemu-aarch64-static ]] && return
  (cd build/arm && apt-get download -qq -o APT::Sandbox::User="$(id -un)" qemu-user-static)
  dpkg-deb --fsys-tarfile build/arm/qemu-user-static_*.deb |
    tar -x -C build/arm --strip-components=3 ./usr/bin/qemu-aarch64-static
  rm build/arm/qemu-user-static_*.deb
}

# build_for_arm [TARGET...]
build_for_arm() {
  install_packages g++-aarch64-linux-gnu
  fetch_arm_libraries
  fetch_arm_emulator
  [[ -f build/arm/build/build.ninja ]] ||
    cmake -S . -B build/arm/build -G Ninja --log-level=WARNING --toolchain cmake/aarch64-debian.cmake \
      -DCMAKE_SYSROOT="$PWD/build/arm/root" -DCMAKE_CROSSCOMPILING_EMULATOR="$PWD/tests/arm/emulate" \
      -DCMAKE_CXX_FLAGS=-O1 -DNPUKIT_TESTS=ON >/dev/null
  build arm/build "$@"
}

# Makes build/arm/venv, which is .venv with the Arm command for its `npukit`.
make_arm_venv() {
  local site='import sysconfig; print(sysconfig.get_path("purelib"))'
  .venv/bin/python -m venv --without-pip build/arm/venv
  echo "import site; site.addsitedir(r'$(.venv/bin/python -c "$site")')" \
    >"$(build/arm/venv/bin/python -c "$site")/venv.pth"
  printf '#!/bin/bash\nexec %q %q "$@"\n' "$PWD"/{tests/arm/emulate,build/arm/build/npukit} >build/arm/venv/bin/npukit
  chmod +x build/arm/venv/bin/npukit
}

# What an emulated program is told.
page_size_under_qemu() {
  QEMU_SET_ENV=LD_SHOW_AUXV=1 tests/arm/emulate build/arm/build/npukit --version | awk '/^AT_PAGESZ/ { print $2 }'
}

# test_arm [CTEST ARGUMENT...]
test_arm() {
  if [[ $(uname -m) == aarch64 ]]; then
    test_cpp "$@"
    return
  fi
  build_for_arm npukit_command tests/all fuzz/all examples/all
  make_arm_venv
  local page skipped deselected
  skipped=$(awk '/^[a-z_]+\./ { print $1 }' tests/arm/skipped.txt | paste -sd '|')
  mapfile -t deselected < <(awk '/^tests\// { print "--deselect=" $1 }' tests/arm/skipped.txt)
  for page in 4096 65536; do
    say "aarch64 with pages of $page bytes, but for the tests in tests/arm/skipped.txt"
    export QEMU_PAGESIZE=$page
    [[ $(page_size_under_qemu) == "$page" ]] ||
      { say "This QEMU ignores QEMU_PAGESIZE. Debian 12's obeys it."; exit 1; }
    # QEMU takes gigabytes to keep track of a simulated device's pages.
    run_ctest arm/build --parallel $(($(nproc) < 4 ? $(nproc) : 4)) --exclude-regex "^($skipped)\$" "$@"
    (($#)) || build/arm/venv/bin/python -m pytest -q "${deselected[@]}" tests/arm \
      tests/python/test_{bind_plan,cli,profile_analysis}.py \
      tests/python/test_compatibility.py::test_a_saved_bind_journal_is_undone
  done
}
