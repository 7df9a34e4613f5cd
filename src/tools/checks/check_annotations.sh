#!/bin/sh
# Checks a script with lua-language-server in a folder that holds nothing else but the output of `--annotations`.
# It must warn of the lines that end in "-- wrong", and of no others.
# Usage: check_annotations.sh OA_LUA LUA_LANGUAGE_SERVER SCRIPT
set -eu

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
mkdir "$folder/project"
"$1" --annotations > "$folder/project/oa.d.lua"
cp "$3" "$folder/project/script.lua"
"$2" --check="$folder/project" --checklevel=Warning --logpath="$folder/log" --metapath="$folder/meta" \
  > "$folder/report" 2>&1 || true

expected=$(grep -n -e '-- wrong$' "$3" | sed 's/:.*//; s/^/script.lua:/' | sort)
found=$(grep -oE '(script|oa\.d)\.lua:[0-9]+' "$folder/report" | sort -u)
[ "$found" = "$expected" ] || { cat "$folder/report"; exit 1; }
