#!/usr/bin/env bash
# Installs the package outside the checkout, from a wheel made from the source distribution and from
# a git URL, and uses each with the checkout and the build's packages out of reach.
#
# Both are built from copies of the sources. A --disk_cache in SPILLWAY_BAZEL_FLAGS makes that quick.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/../.."
root=$(pwd -P)
# shellcheck source=bazel/conda.sh
source bazel/conda.sh
# shellcheck source=tests/install/common.sh
source tests/install/common.sh
oldest=$(conda_environment tests/install/python/oldest-python.txt)
torch=$(conda_environment bazel/environments/torch.txt)
libraries=$(conda_environment bazel/environments/libraries.txt)
bazel=$(conda_environment bazel/environments/bazel.txt)
hidden=("$root" "$(realpath "$libraries")" "$(realpath "$bazel")")
unset PYTHONPATH LD_LIBRARY_PATH

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
publish "$root" "$scratch/published"
cp tests/install/python/use.py examples/graphs/tiny.json "$scratch"
cp fuzz/seeds/onnx/BindsDimensionsAndKeepsNames.onnx "$scratch/model.onnx"
cd "$scratch"

fail() {
  echo "python: $*" >&2
  exit 1
}

# use VENV [FLAGS...]
use() { out_of_reach "${hidden[@]}" -- "$1/bin/python" use.py "${hidden[@]}" "${@:2}"; }

"$oldest/bin/python" -m venv builder
builder/bin/pip install --quiet build hatchling
if PATH=/nowhere builder/bin/python -m build --wheel --no-isolation "$root" &>log ||
  ! grep -q 'needs g++' log; then
  fail "a build without a compiler did not say so: $(<log)"
fi
builder/bin/python -m build --no-isolation --outdir dist "$root" &>log || fail "$(<log)"
ls dist

"$oldest/bin/python" -m venv --without-pip from-wheel
builder/bin/pip --python from-wheel/bin/python install --quiet --no-index dist/*.whl
use from-wheel

"$torch/bin/python" -m venv --without-pip --system-site-packages from-git
from-git/bin/python -m pip install --quiet "spillway[torch] @ git+file://$scratch/published"
use from-git --torch before
use from-git --torch after

"$torch/bin/mypy" --python-executable from-wheel/bin/python --follow-imports silent \
  -c 'import spillway; reveal_type(spillway.plan("tiny.json", "50%").step_us)' >log ||
  fail "$(<log)"
grep -q 'Revealed type is ".*float"' log || fail "the installed package has no types: $(<log)"
echo "The wheel and the git URL work."
