#!/usr/bin/env bash
# Builds the archive, unpacks it outside the checkout, and has archive/use.sh use it there.
#
#   tests/install/archive.sh [BAZEL_FLAGS...]
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/../.."
root=$(pwd -P)
# shellcheck source=bazel/conda.sh
source bazel/conda.sh
# shellcheck source=tests/install/common.sh
source tests/install/common.sh
cache=$(realpath "$SPILLWAY_CACHE")

# From Debian, since its Abseil and Protocol Buffers are other versions than the project's.
if ! type -P cmake make >/dev/null || ! pkg-config --exists protobuf absl_strings; then
  as_root=(env DEBIAN_FRONTEND=noninteractive)
  ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -qq --no-install-recommends \
    cmake make pkgconf libprotobuf-dev libabsl-dev >/dev/null
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
tools/archive "$scratch/spillway.tar.gz" "$@"
cp -R examples/c "$scratch/example"
cp tests/install/archive/* examples/graphs/tiny.json "$scratch"
cp fuzz/seeds/onnx/BindsDimensionsAndKeepsNames.onnx "$scratch/model.onnx"
plain_library=$(realpath "$(./bazelw cquery "$@" --output=files //c:libspillway.so)")
cd "$scratch"
tar -xf spillway.tar.gz
out_of_reach "$cache" "$root" -- ./use.sh "$cache" "$root"

# A library that was not made private works alone. Beside the host's own it must fail, or the checks
# of coexistence prove nothing.
mkdir plain
cp "$plain_library" plain
export LD_LIBRARY_PATH=$PWD/plain
./chain >/dev/null
if (ulimit -c 0 && ./host ./use_protobuf.so ./use_spillway.so || exit) &>/dev/null; then
  echo "archive: the host program also ran with the library as Bazel builds it" >&2
  exit 1
fi
echo "The archive works."
