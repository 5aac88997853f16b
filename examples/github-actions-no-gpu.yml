# Copy to .github/workflows/gpuequiv-no-gpu.yml. On a runner with no GPU, it compiles each Triton kernel that the
# tests launch for each card, holds it to that card's limits, and runs the small launches in Triton's interpreter.
# requirements-test.txt stands for your test requirements, which include pytest-gpuequiv.
name: Every card, with no GPU

# A pull request can read the cache of its base branch, so `push` keeps that one warm.
on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  cards:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install PyTorch's CPU build, Triton, the project and its test requirements
        run: |
          pip install torch --index-url https://download.pytorch.org/whl/cpu
          pip install triton -r requirements-test.txt -e .
      # A saved cache never changes, so each run saves its own, and restores the latest.
      - name: Restore the compiled kernels and the interpreter's results
        id: cache
        uses: actions/cache/restore@v4
        with:
          path: |
            ~/.triton/cache
            ~/.cache/gpuequiv/interpreted
          key: gpuequiv-${{ hashFiles('requirements-test.txt') }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: gpuequiv-${{ hashFiles('requirements-test.txt') }}-
      - name: Test as each card
        run: pytest --gpuequiv-wrap --gpuequiv-archs=cpu --gpuequiv-as=common,h100 --gpuequiv-markdown="$GITHUB_STEP_SUMMARY"
      - name: Save the caches, after a failure too
        if: ${{ !cancelled() }}
        uses: actions/cache/save@v4
        with:
          path: |
            ~/.triton/cache
            ~/.cache/gpuequiv/interpreted
          key: ${{ steps.cache.outputs.cache-primary-key }}
