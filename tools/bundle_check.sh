#!/usr/bin/env bash
# Tries Spillway on a device. It is named `check` in the archive that tools/bundle builds.
#
#   check [cuda|cpu] [STAGE...]
#
# It exits with 0 only if every stage ran and passed: with 1 after a failure, and otherwise with 77
# if one was skipped. The Python stages use $PYTHON or python3.
set -euo pipefail

# The most telling come first. `traces` needs data of its own, so it runs only by name.
cpu_stages=(conformance run example)
cuda_stages=(conformance pytorch run example gpt2 llama resnet50 allocators)
stage_seconds=300

device=cuda
if [[ ${1-} == cuda || ${1-} == cpu ]]; then
  device=$1
  shift
fi
stages=("${cpu_stages[@]}")
known=("${cpu_stages[@]}")
if [[ $device == cuda ]]; then
  stages=("${cuda_stages[@]}")
  known=("${cuda_stages[@]}" traces)
fi
(($# == 0)) || stages=("$@")
for stage in "${stages[@]}"; do
  if [[ " ${known[*]} " != *" $stage "* ]]; then
    echo "check: there is no stage '$stage' on $device; there are: ${known[*]}" >&2
    exit 2
  fi
done

bundle=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Python does not get the libraries in lib/, which would take the place of PyTorch's own.
native() {
  LD_LIBRARY_PATH=$bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
    timeout "$stage_seconds" "$bundle/bin/$1" "${@:2}"
}
python() {
  PYTHONPATH=$bundle PYTHONUNBUFFERED=1 timeout "$stage_seconds" "${PYTHON:-python3}" "$@"
}

# Prints why the device cannot be opened, if so. Any other trouble must fail, not look like that.
missing_device() {
  local said
  said=$(native spillway run "$bundle/tiny.json" --budget 100% --device "$device" 2>&1) ||
    grep -m 1 'is unavailable' <<<"$said" || true
}

# Prints why the stage cannot run, if so.
obstacle_to() {
  case $1 in
    conformance | run | example) ;;
    traces) [[ -d ${TRACES-} ]] || echo "TRACES names no folder of pytorch-*.csv" ;;
    *)
      python -c 'import importlib.util, sys
missing = [name for name in sys.argv[1:] if not importlib.util.find_spec(name)]
print("Python lacks " + ", ".join(missing) if missing else "")' \
        pytest torch torchvision transformers || echo "there is no Python"
      ;;
  esac
}

run_stage() {
  # The model's peak is 42 GiB. On a GPU, a sixteenth fits any card and keeps the copies long.
  local shrink=16
  [[ $device == cuda ]] || shrink=1024
  case $1 in
    conformance) native conformance_test --gtest_filter="*/$device" --gtest_brief=1 ;;
    run)
      native spillway calibrate --device "$device" -o "$scratch/hardware.json" &&
        native spillway run "$bundle/resnet50-train.json.gz" --budget 50% --device "$device" \
          --shrink "$shrink" --hardware "$scratch/hardware.json"
      ;;
    example) native mlp --device "$device" ;;
    pytorch) python -m pytest -q -p no:cacheprovider --require-gpu "$bundle/tests" ;;
    gpt2 | llama | resnet50) python "$bundle/train_cuda.py" --models "$1" ;;
    allocators) python "$bundle/allocators.py" ;;
    traces) native allocator_benchmark "$TRACES" cuda ;;
  esac
}

no_device=$(missing_device)
passed=0 failed=0 skipped=0
for stage in "${stages[@]}"; do
  SECONDS=0
  obstacle=${no_device:-$(obstacle_to "$stage")}
  if [[ -n $obstacle ]]; then
    echo "=== $stage: SKIPPED: $obstacle"
    skipped=$((skipped + 1))
  elif echo "=== $stage" && run_stage "$stage"; then
    echo "=== $stage: passed in $SECONDS s"
    passed=$((passed + 1))
  else
    echo "=== $stage: FAILED after $SECONDS s"
    failed=$((failed + 1))
  fi
done

echo "$device: $passed passed, $failed failed, $skipped skipped"
((failed == 0)) || exit 1
((skipped == 0)) || exit 77
