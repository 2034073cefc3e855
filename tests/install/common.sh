# shellcheck shell=bash
# What the installation tests share.

# publish CHECKOUT FOLDER: makes FOLDER a git repository whose one commit is the working tree as it
# is now, without anything that git ignores.
publish() {
  git init -q "$2"
  git -C "$2" --work-tree="$1" add -A
  git -C "$2" -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false \
    commit -qm snapshot
}

# out_of_reach FOLDER... -- COMMAND...: runs the command with the folders empty. Not every machine
# allows that, so the command should also check what it loads.
out_of_reach() {
  local folders=()
  while [[ $1 != -- ]]; do folders+=("$1") && shift; done
  if unshare --map-root-user --mount mount -t tmpfs none "${folders[0]}" 2>/dev/null; then
    # shellcheck disable=SC2016
    unshare --map-root-user --mount bash -ec \
      'while [[ $1 != -- ]]; do mount -t tmpfs none "$1"; shift; done; exec "$@"' \
      - "${folders[@]}" "$@"
  else
    echo "No mount namespace is allowed here, so the build's folders stay visible."
    "${@:2}"
  fi
}
