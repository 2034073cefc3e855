#!/usr/bin/env bash
# Tries Spillway on a device: the conformance suite, the training example, calibrate and run; and
# on CUDA, with $PYTHON or python3, the tests and the benchmark of PyTorch steps. It is
# named `check` in the archive that tools/bundle builds.
#
#   check [cuda|cpu]
set -euo pipefail

device=${1:-cuda}
if [[ $device != cuda && $device != cpu ]]; then
  echo "usage: check [cuda|cpu]" >&2
  exit 2
fi

bundle=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
host_library_path=${LD_LIBRARY_PATH-}
export LD_LIBRARY_PATH=$bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The suite skips a device that cannot be opened. Any other trouble must fail, not look like that.
conformance=("$bundle/bin/conformance_test" --gtest_filter="*/$device" --gtest_brief=1)
absent=false
if probe=$("${conformance[@]}" 2>&1) && [[ $probe == *"[  SKIPPED ]"* ]] &&
  [[ $probe == *"[  PASSED  ] 0 tests"* ]]; then
  absent=true
  grep -m 1 unavailable <<<"$probe" || true
fi

passed=0 failed=0 skipped=0
# step NAME COMMAND...
step() {
  if $absent; then
    echo "=== $1: skipped"
    skipped=$((skipped + 1))
  elif echo "=== $1" && "${@:2}"; then
    passed=$((passed + 1))
  else
    echo "=== $1: FAILED"
    failed=$((failed + 1))
  fi
}

# The model's peak is 42 GiB. On a GPU, a sixteenth fits any card and keeps the copies long.
shrink=16
[[ $device == cuda ]] || shrink=1024

step conformance "${conformance[@]}"
step example "$bundle/bin/mlp" --device "$device"
step calibrate "$bundle/bin/spillway" calibrate --device "$device" -o "$scratch/hardware.json"
step run "$bundle/bin/spillway" run "$bundle/resnet50-train.json.gz" --budget 50% \
  --device "$device" --shrink "$shrink" --hardware "$scratch/hardware.json"

if [[ $device == cuda ]]; then
  # The libraries in lib/ would take the place of PyTorch's own.
  python=(env LD_LIBRARY_PATH="$host_library_path" PYTHONPATH="$bundle" "${PYTHON:-python3}")
  if ! $absent && ! "${python[@]}" -c "import pytest, torch, torchvision, transformers"; then
    absent=true
  fi
  step "PyTorch tests" "${python[@]}" -m pytest -q "$bundle/tests"
  step "PyTorch benchmark" "${python[@]}" "$bundle/train.py" --device cuda
fi

echo "$device: $passed passed, $failed failed, $skipped skipped"
((failed == 0))
