# For a library of Triton kernels: copy this to its .github/workflows/. It needs no GPU.
# Write the checks once, and commit them:
#
#   largetensor scan PACKAGE --device interpreter --emit tests_large/test_scan.py -- pytest tests
#
# In a folder of their own, they stay out of the next scan and away from a conftest.py that needs a
# GPU. A bug that the scan found fails this job until it is fixed, or was in its --known-failures.
name: Large tensors

on:
  pull_request:

permissions:
  contents: read

concurrency:
  group: large-tensors-${{ github.ref }}
  cancel-in-progress: true

env:
  CHECKS: tests_large
  LARGETENSOR: ./third_party/largetensor # its path in your checkout, or its git+https URL

jobs:
  interpreter:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          submodules: true
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      # First, or the CUDA build comes with several GB of libraries. This one brings no Triton.
      - run: pip install torch --index-url https://download.pytorch.org/whl/cpu
      - run: pip install triton "$LARGETENSOR" .
      # Unlike plain pytest, this fails if the checks were skipped or ran out of time.
      - run: largetensor nightly "$CHECKS" --no-catalog --strict -n auto --time-budget 45m
      - if: ${{ !cancelled() }}
        run: cat largetensor-nightly/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: large-tensors
          path: largetensor-nightly
          overwrite: true
