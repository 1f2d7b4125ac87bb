# The ways to install. Their debootstrap roots need root, and are skipped without it.

# What `./run package` left in dist/, which it builds if there is nothing.
test_wheels() {
  install_packages debootstrap qemu-user
  compgen -G 'dist/npukit-*.whl' >/dev/null || ./run package
  build release
  .venv/bin/python -m pytest -q -rs --timeout 1200 tests/packaging/test_wheels.py "$@"
  pytest_with_torch --timeout 600 tests/packaging/test_beside_torch.py
}

# pip from git, and the README's commands on a Debian with nothing installed.
test_fresh() {
  install_packages debootstrap
  .venv/bin/python -m pytest -q --timeout 3600 tests/packaging/test_from_source.py "$@"
}
