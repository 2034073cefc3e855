# shellcheck shell=bash
# Installs conda-forge environments outside the checkout, so that every clone shares them.

SPILLWAY_CACHE=${SPILLWAY_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/spillway}

# conda_environment PACKAGE_LIST [INSTALLER_FLAGS...]: prints the prefix that holds the packages,
# creating it if needed.
conda_environment() {
  local list=$1 prefix installer
  prefix=$SPILLWAY_CACHE/$(basename "$list" .txt)-$(sha256sum <"$list" | cut -c1-8)
  if [[ ! -e $prefix/.complete ]]; then
    installer=$(type -P micromamba mamba conda | head -n 1) || true
    if [[ -z $installer ]]; then
      echo "spillway: micromamba, mamba or conda must be on PATH to install $(xargs <"$list")" >&2
      return 1
    fi
    mkdir -p "$SPILLWAY_CACHE"
    (
      flock 9
      [[ ! -e $prefix/.complete ]] || exit 0
      echo "spillway: installing $(xargs <"$list")" >&2
      rm -rf "$prefix"
      "$installer" create --yes --quiet --prefix "$prefix" --override-channels \
        --channel conda-forge --file "$list" "${@:2}" >&2 && touch "$prefix/.complete"
    ) 9>"$prefix.lock" || return 1
  fi
  echo "$prefix"
}

# pypi_packages PREFIX REQUIREMENTS: prints a folder for PYTHONPATH, which has what the conda
# environment lacks of those, installing them if needed.
pypi_packages() {
  local base=$1 list=$2 prefix
  prefix=$base-$(basename "$list" .txt)-$(sha256sum <"$list" | cut -c1-8)
  if [[ ! -e $prefix/.complete ]]; then
    (
      flock 9
      [[ ! -e $prefix/.complete ]] || exit 0
      echo "spillway: installing $(grep -v '^#' "$list" | xargs) from PyPI"
      rm -rf "$prefix"
      "$base/bin/python" -m pip install --quiet --disable-pip-version-check --root-user-action=ignore \
        --no-warn-script-location --prefix "$prefix" --requirement "$list" && touch "$prefix/.complete"
    ) 9>"$prefix.lock" >&2 || return 1
  fi
  echo "$prefix"/lib/python*/site-packages
}
