#!/usr/bin/env bash
# Installs canon_layers into a new virtual environment outside the checkout, and runs the README's example there.
# usage: tools/check_wheel.sh wheel|git      The second installs the last commit.
set -euo pipefail

root=$(realpath "$(dirname "$0")/..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
python3 -m venv environment
case ${1:-} in
  wheel)
    environment/bin/pip wheel --quiet --no-deps "$root"
    du -h canon_layers-*.whl
    environment/bin/pip install --quiet canon_layers-*.whl
    ;;
  git) environment/bin/pip install --quiet "git+file://$root" ;;
  *) echo "usage: tools/check_wheel.sh wheel|git" >&2 && exit 2 ;;
esac
ls environment/lib/python*/site-packages/canon_layers/*.so
awk '/^```python/ { inside = 1; next } inside && /^```/ { exit } inside' "$root/README.md" | environment/bin/python -
