# shellcheck shell=bash
# Installs PyPI's CUDA build of PyTorch outside the checkout. Source bazel/conda.sh first.

# rehearsal_environment: prints the virtual environment's prefix, creating it if needed.
rehearsal_environment() {
  local here base prefix
  here=$(dirname "${BASH_SOURCE[0]}")
  base=$(conda_environment "$here/../bazel/environments/rehearsal.txt") || return
  prefix=$base-pypi-$(cat "$here"/requirements*.txt | sha256sum | cut -c1-8)
  if [[ ! -e $prefix/.complete ]]; then
    (
      flock 9
      [[ ! -e $prefix/.complete ]] || exit 0
      echo "spillway: installing the CUDA build of PyTorch from PyPI" >&2
      install=("$prefix/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile)
      "$base/bin/python" -m venv --clear "$prefix" &&
        "${install[@]}" --requirement "$here/requirements.txt" &&
        "${install[@]}" --no-deps --requirement "$here/requirements-torch.txt" &&
        touch "$prefix/.complete"
    ) 9>"$prefix.lock" >&2 || return 1
  fi
  echo "$prefix"
}
