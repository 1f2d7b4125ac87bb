# The snapshot report in Chromium. Screenshots go to build/report-screenshots.
test_report() {
  install_packages chromium
  .venv/bin/pip install --quiet playwright
  .venv/bin/python -m pytest -q tests/snapshot/test_report.py "$@"
}

# Slices, opened by PyTorch's own tool. It shares the environment of the torch suite.
test_memory_viz() {
  [[ -x build/torch/bin/pip ]] || .venv/bin/python -m venv build/torch
  build/torch/bin/pip install --quiet torch numpy pytest pytest-timeout
  link_checkout build/torch/bin/python
  build/torch/bin/python -m pytest -q tests/snapshot/test_memory_viz.py "$@"
}
