# The snapshot report in Chromium. Screenshots go to build/report-screenshots.
test_report() {
  install_packages chromium
  .venv/bin/pip install --quiet playwright
  .venv/bin/python -m pytest -q tests/snapshot/test_report.py "$@"
}

# Slices, opened by PyTorch's own tool.
test_memory_viz() { pytest_with_torch tests/snapshot/test_memory_viz.py "$@"; }
