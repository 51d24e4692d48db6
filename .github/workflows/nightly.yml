name: Nightly

on:
  schedule:
    - cron: "17 1 * * *" # mocked
    - cron: "43 2 * * 6" # physical
  workflow_dispatch:
    inputs:
      tier:
        type: choice
        options: [mocked, physical]
      profile:
        type: choice
        options: [broad, quick, full]

permissions:
  actions: read # the last run's results
  contents: read

# Every shard must fetch the same baseline, so runs take turns.
concurrency: >-
  nightly-${{ github.ref }}-${{
  inputs.tier || github.event.schedule == '17 1 * * *' && 'mocked' || 'physical' }}

# Each profile has a baseline of its own, or a quick run would make the broad one's failures new.
env:
  PROFILE: ${{ inputs.profile || 'broad' }}

jobs:
  mocked:
    if: github.event.schedule == '17 1 * * *' || inputs.tier == 'mocked'
    runs-on: ubuntu-latest
    timeout-minutes: 330
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4, 5, 6, 7, 8]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: ci/fetch-baseline "results-mocked-$PROFILE" baseline
        env:
          GH_TOKEN: ${{ github.token }}
      # Into the environment of ci/nightly, which would take the CUDA build of several GB.
      - run: |
          python -m venv .venv
          .venv/bin/pip install torch --index-url https://download.pytorch.org/whl/cpu
      - run: >-
          ci/nightly --tier mocked --backend numpy,torch,jax --profile "$PROFILE" -n auto
          --shard "$SHARD" --time-budget 5h --baseline baseline --fail-on never
        env:
          EXTRAS: torch,jax
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: shard-${{ matrix.shard }}
          path: largetensor-nightly/results.json
          overwrite: true

  merge:
    needs: mocked
    if: ${{ !cancelled() && needs.mocked.result != 'skipped' }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install .
      - run: ci/fetch-baseline "results-mocked-$PROFILE" baseline
        env:
          GH_TOKEN: ${{ github.token }}
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: shards
      - run: largetensor report shards/* --baseline baseline --output merged --fail-on new
      - if: ${{ !cancelled() }}
        run: cat merged/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: results-mocked-${{ env.PROFILE }}
          path: merged
          overwrite: true

  physical:
    if: github.event.schedule == '43 2 * * 6' || inputs.tier == 'physical'
    runs-on: [self-hosted, gpu]
    timeout-minutes: 720
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: ci/fetch-baseline "results-physical-$PROFILE" baseline
        env:
          GH_TOKEN: ${{ github.token }}
      - run: >-
          ci/nightly --tier physical --backend cupy,torch --device cuda --profile "$PROFILE"
          --time-budget 11h --baseline baseline --fail-on new
        env:
          EXTRAS: cupy,torch
      - if: ${{ !cancelled() }}
        run: cat largetensor-nightly/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: results-physical-${{ env.PROFILE }}
          path: largetensor-nightly
          overwrite: true
