# `./run test ordering`: the shared-memory protocols under weak memory ordering, in Spin.

test_ordering() {
  install_packages spin
  .venv/bin/python -m pytest -q tests/ordering/test_models.py "$@"
}
