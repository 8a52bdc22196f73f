name: CI
on: [push, pull_request]
permissions:
  contents: read

jobs:
  reproduce:
    runs-on: ubuntu-latest
    env:
      REPRO_CACHE_DIR: ${{ github.workspace }}/.repro-cache
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Keep the unpacked data and the compiled steps
        uses: actions/cache@v4
        with:
          path: .repro-cache
          key: repro-${{ runner.os }}-${{ github.run_id }}
          restore-keys: repro-${{ runner.os }}-
      - run: pip install . # in your copy, put repro's git URL in place of the dot
      - run: repro run all --junit junit.xml --markdown "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        run: repro report -o report.html
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: repro
          path: |
            junit.xml
            report.html
            results/

  checks: # this project's own tests; leave it out of your copy
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: .ci/run
