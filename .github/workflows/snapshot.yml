name: snapshot

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: write
  pull-requests: write

jobs:
  refresh:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python -m pip install .
      - run: smartinstall snapshot --mirror all=off --mirror pytorch=https://download.pytorch.org/whl
      - name: Open a pull request if more than the dates changed
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git add wheel_index_snapshots
          git diff --cached --quiet -I '^"recorded"' && exit 0
          git switch -c "snapshot-$(date +%F)"
          git -c user.name=github-actions -c user.email=actions@users.noreply.github.com \
            commit -m "Refresh the index snapshots"
          git push origin HEAD
          gh pr create --fill
