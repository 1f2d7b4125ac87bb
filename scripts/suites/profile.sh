# The profile report in Chromium. Screenshots go to build/report-screenshots.
test_profile_report() {
  build release
  install_packages chromium
  .venv/bin/pip install --quiet playwright
  .venv/bin/python -m pytest -q tests/profile/test_report_page.py "$@"
}
