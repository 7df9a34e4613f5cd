#!/bin/sh
# `make test-install`: installs into a temporary folder and, away from the checkout, trains a model through each part.
set -eu

work=$(mktemp -d -t oa-install.XXXXXX)
trap 'rm -rf "$work"' EXIT
prefix=$work/prefix

# Staged and then moved, as a package is.
$MAKE install PREFIX="$prefix" DESTDIR="$work/stage"
mv "$work/stage$prefix" "$prefix"
luarocks --lua-version=5.4 --tree="$work/rocks" make CC="$CC" > "$work/log" 2>&1 || { cat "$work/log"; exit 1; }
cp examples/embed/minimal.c spec/lua/host/xor.lua "$work"

learns() {
  way=$1
  shift
  "$@" > output
  [ "$(awk '{ printf "%d", ($NF > 0.5) }' output)" = 0110 ] || { echo "$way did not learn:"; cat output; exit 1; }
  echo "  OK    $way"
}

# shellcheck disable=SC2046,SC2086 # flags are several words
(
  cd "$work"
  export PKG_CONFIG_PATH="$prefix/lib/pkgconfig"
  $CC $CFLAGS minimal.c $(pkg-config --cflags --libs oa-lua) -o shared
  $CC $CFLAGS minimal.c -l:liboa-lua.a -Wl,--as-needed $(pkg-config --cflags --libs --static oa-lua) -o static
  if ldd static | grep liboa-lua; then exit 1; fi
  learns "the shared library" env LD_LIBRARY_PATH="$prefix/lib" ./shared
  learns "the static library" ./static
  learns "the binary" "$prefix/bin/oa-lua" xor.lua
  learns "the module in lua5.4" env LUA_CPATH_5_4="$prefix/lib/lua/5.4/?.so" lua5.4 xor.lua
  learns "the rock in lua5.4" env LUA_CPATH_5_4="$work/rocks/lib/lua/5.4/?.so" lua5.4 xor.lua
)

$MAKE uninstall PREFIX="$prefix" LDCONFIG=true
if find "$prefix" ! -type d | grep .; then exit 1; fi
echo "  OK    uninstalling"
