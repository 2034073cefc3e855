#!/usr/bin/env bash
# Uses the archive that was unpacked in the current folder, as its users would.
#
#   use.sh FOLDER...    none of which it may mention or load from
set -euo pipefail
export LC_ALL=C
unset LD_LIBRARY_PATH
printf '%s/\n' "$@" >forbidden

fail() {
  echo "archive: $*" >&2
  exit 1
}

# run COMMAND...: it must succeed, load nothing forbidden, and bind no symbol between Spillway's
# files and the host's own copies of their libraries.
run() {
  rm -f loader.*
  LD_BIND_NOW=1 LD_DEBUG=libs,bindings LD_DEBUG_OUTPUT=loader "$@" || fail "$* failed"
  grep -q 'calling init: .*/libprotobuf-spillway-' loader.* || fail "$* left no loader's log"
  if grep -h 'calling init' loader.* | grep -F -f forbidden; then fail "$* loaded these"; fi
  local ours='[^[]*/(libspillway\.so|lib[^/[]*-spillway-[0-9a-f]*\.so) \[0\]'
  local theirs='[^[]*/lib(protobuf|absl_[a-z0-9_]*|z)\.so[.0-9]* \[0\]'
  # Instances of the standard library's templates are the same code wherever they are.
  if grep -hE "binding file ($ours to $theirs|$theirs to $ours)" loader.* | c++filt |
    grep -v 'symbol `\([a-z ]* \)\?std::'; then
    fail "$* mixed two versions of a library"
  fi
}

check_contents() {
  if grep -rlIF -f forbidden "$prefix"; then fail "these files name the build's folders"; fi
  if readelf -d "$prefix"/{bin/*,lib/*.so,lib/spillway/*} | grep -E 'PATH.*(\[|:)/'; then
    fail "these search paths are absolute"
  fi
  local header
  for header in "$prefix"/include/spillway/*; do
    echo "#include <spillway/${header##*/}>" >header.c
    cc -std=c99 -pedantic -Wall -Wextra -Werror -fsyntax-only -I"$prefix/include" header.c
    c++ -std=c++11 -pedantic -Wall -Wextra -Werror -fsyntax-only -I"$prefix/include" -x c++ header.c
  done
  nm -D --defined-only --format=just-symbols "$prefix/lib/libspillway.so" >exported
  if grep -v ^spillway_ exported; then fail "the library exports these"; fi
  grep -hv '^ *//' "$prefix"/include/spillway/* | grep -oP '\bspillway_\w+(?=\()' >declared
  if grep -vxF -f exported declared; then fail "the library lacks these"; fi
}

check_command() {
  ln -s "$prefix/bin/spillway" linked
  run ./linked plan tiny.json --budget 50% -o tiny.plan.pb >/dev/null
  run ./linked verify tiny.json tiny.plan.pb >/dev/null
}

check_cmake() {
  cmake -S example -B build -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
  cmake --build build >/dev/null
  run build/chain
  sed -i 's/spillway 0.1/spillway 99/' example/CMakeLists.txt
  if cmake -S example -B build &>/dev/null; then fail "CMake took it for version 99"; fi
}

check_pkg_config() {
  # shellcheck disable=SC2162 # Backslashes protect the spaces in paths.
  read -a spillway < <(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs spillway)
  cc example/chain.c "${spillway[@]}" -o chain
  run ./chain
}

check_coexistence() {
  local own abseil
  read -ra abseil < <(pkg-config --libs absl_strings absl_flat_hash_map)
  own=(use_protobuf.o -lprotobuf "${abseil[@]}")
  c++ -std=c++17 -fPIC -c use_protobuf.cc
  cc -fPIC -c use_spillway.c host.c -I"$prefix/include"

  c++ -rdynamic host.o "${own[@]}" use_spillway.o "${spillway[@]}" -ldl -o own_first
  c++ -rdynamic host.o use_spillway.o "${spillway[@]}" "${own[@]}" -ldl -o spillway_first
  c++ -rdynamic host.o "${own[@]/-lprotobuf/-l:libprotobuf.a}" -lz use_spillway.o "${spillway[@]}" \
    -ldl -o own_static
  run ./own_first
  run ./spillway_first
  run ./own_static

  c++ -shared "${own[@]}" -o use_protobuf.so
  cc -shared use_spillway.o "${spillway[@]}" -Wl,--enable-new-dtags -o use_spillway.so
  cc host.o -ldl -o host
  run ./host ./use_protobuf.so ./use_spillway.so
  run ./host ./use_spillway.so ./use_protobuf.so
}

# A host that brings its own C++ runtime, as conda's Python does, keeps it if Spillway loads first.
check_own_runtime() {
  install -D -t runtime "$(c++ -print-file-name=libstdc++.so.6)"
  cc host.o -ldl -Wl,--disable-new-dtags,-rpath,"$PWD/runtime" -o host_with_runtime
  run ./host_with_runtime ./use_spillway.so ./use_protobuf.so
  grep -q 'calling init: .*/runtime/libstdc++' loader.* || fail "it took the system's C++ runtime"
}

prefix="$PWD/moved here"
mv spillway-*/ "$prefix"
check_contents
check_command
check_cmake
check_pkg_config
check_coexistence
check_own_runtime
