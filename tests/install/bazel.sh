#!/usr/bin/env bash
# Depends on Spillway by git URL from workspaces outside the checkout, with plain Bazel and none of
# the project's flags. A module plans a graph, and a WORKSPACE builds the generated code.
#
#   tests/install/bazel.sh [--all] [BAZEL_FLAGS...]
#
# --all also builds and runs the C example and the command, which takes minutes.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck source=bazel/conda.sh
source "$root/bazel/conda.sh"
# shellcheck source=tests/install/common.sh
source "$root/tests/install/common.sh"
prefix=$(conda_environment "$root/bazel/environments/bazel.txt")
unset SPILLWAY_LIBRARY_PREFIX

all=false
if [[ ${1-} == --all ]]; then all=true && shift; fi
flags=(--repository_disable_download --noshow_progress "$@")

scratch=$(mktemp -d)
trap 'bazel shutdown || true; chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT

bazel() {
  JAVA_HOME=$prefix/lib/jvm "$prefix/bin/bazel-real" --ignore_all_rc_files \
    --output_user_root="$prefix/share/bazel" --output_base="$PWD.out" "$@"
}

# stand_in NAME: a rule set that a real workspace would download.
stand_in() {
  cp -R "$root/bazel/stubs" "$scratch/$1"
  echo "module(name = '$1')" >"$scratch/$1/MODULE.bazel"
}

enter_new_workspace() {
  mkdir "$scratch/$1"
  cd "$scratch/$1"
  cp "$root/tests/install/bazel/plan.cc" "$root/examples/c/chain.c" .
  cp "$root/tests/install/bazel/BUILD.consumer" BUILD
}

check_module() {
  enter_new_workspace module
  cat >MODULE.bazel <<END
bazel_dep(name = "rules_cc")
bazel_dep(name = "spillway")
git_override(module_name = "spillway", remote = "$remote", commit = "$commit")
END
  local name flags=("${flags[@]}" --noenable_workspace --registry="file://$scratch/no-registry")
  for name in "${modules[@]}"; do flags+=(--override_module="$name=$scratch/$name"); done
  flags+=(--override_module="platforms=$scratch/platforms")
  cp -R "$(bazel info install_base --noenable_bzlmod)/platforms" "$scratch/platforms"
  cat >"$scratch/platforms/MODULE.bazel" <<END
module(name = "platforms")
use_repo(use_extension("//host:extension.bzl", "host_platform"), "host_platform")
END
  bazel run "${flags[@]}" //:plan
  bazel build "${flags[@]}" --nobuild //:chain @spillway//:spillway
  if $all; then
    bazel run "${flags[@]}" //:chain
    bazel run "${flags[@]}" @spillway//:spillway -- plan "$root/examples/graphs/tiny.json" --budget 50%
  fi
  bazel shutdown
}

# It has a repository called cuda of its own, and declares its rule sets where Spillway's
# declarations would replace them.
check_workspace() {
  enter_new_workspace workspace
  cat >WORKSPACE <<END
load("@bazel_tools//tools/build_defs/repo:git.bzl", "git_repository")
git_repository(
    name = "spillway",
    remote = "$remote",
    commit = "$commit",
    repo_mapping = {"@cuda": "@spillway_cuda"},
)
load("@spillway//bazel:repositories.bzl", "spillway_repositories")
[local_repository(name = name, path = "$scratch/rules_cc")
 for name in ["bazel_skylib", "cuda", "rules_cc", "rules_python"]]
spillway_repositories()
END
  bazel build --noenable_bzlmod "${flags[@]}" --nobuild //:all @spillway//:spillway @cuda//cc:all
  bazel build --noenable_bzlmod "${flags[@]}" @spillway//proto:messages \
    @spillway//stand_in:cuda_stand_in
}

# All that Bazel's own module depends on, but for the platforms that it ships with.
modules=(apple_support buildozer protobuf rules_cc rules_java rules_license rules_proto rules_python zlib)
for name in "${modules[@]}"; do stand_in "$name"; done
echo 'own_cc_binary = native.cc_binary' >"$scratch/rules_cc/cc/own.bzl"
publish "$root" "$scratch/published"
remote=file://$scratch/published
commit=$(git -C "$scratch/published" rev-parse HEAD)
check_module
check_workspace
