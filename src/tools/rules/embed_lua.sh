#!/bin/sh
# Prints a C file that holds Lua modules, as src/lua/binding/sources.h describes them.
# Usage: [PACK=1] embed_lua.sh ARRAY_NAME FOLDER=MODULE_PREFIX...
# PACK drops the indentation, empties the lines that are comments, and compresses the rest.
set -eu

array=$1
shift
count=0
rows=

text_of() { if [ -n "${PACK:-}" ]; then sed 's/^ *//; s/^--\([^[].*\)\?$//' "$1"; else cat "$1"; fi; }

echo '#include "lua/binding/sources.h"'
for tree in "$@"; do
  folder=${tree%=*}
  prefix=${tree#*=}
  [ -d "$folder" ] || continue
  for file in $(find "$folder" -name '*.lua' | LC_ALL=C sort); do
    path=$(echo "$prefix" | tr . /)${file#"$folder"} # oa/nn/init.lua
    stem=${path%.lua}
    module=$(echo "${stem%/init}" | tr / .) # oa.nn
    count=$((count + 1))
    echo "static const unsigned char text_${count}[] = {"
    packed_size=0
    [ -z "${PACK:-}" ] || packed_size="sizeof text_$count - 1"
    text_of "$file" | if [ -n "${PACK:-}" ]; then gzip -9n; else cat; fi | od -An -v -tu1 | sed 's/[0-9][0-9]*/&,/g'
    echo '0};'
    rows="$rows{\"$module\", \"@[oa]${path#oa}\", (const char *)text_$count, $(text_of "$file" | wc -c), $packed_size},
"
  done
done
echo "const oa_lua_source ${array}[] = {"
echo "$rows{NULL, NULL, NULL, 0, 0}};"
