# Copy this to .github/workflows/gate.yml. requirements.txt names Tokitai and your own packages.
name: gate
on: [push, pull_request]
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/cache@v4 # Lean alone: the gate takes no proof from a cache
        with:
          path: ~/.cache/tokitai/lean-*
          key: lean-${{ runner.os }}-${{ hashFiles('requirements.txt') }}
      - run: pip install -r requirements.txt
      - run: tokitai-prove gate --out gate-report
      - if: always()
        run: cat gate-report/gate.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: gate-report
          path: gate-report
