#!/bin/sh
# Checks every #include in src/ and shaders/ of the current folder against layers.txt, and prints those that break it.
set -eu

ISO_C='assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp stdalign stdarg stdatomic
  stdbool stddef stdint stdio stdlib stdnoreturn string tgmath time uchar wchar wctype'

# shellcheck disable=SC2046 # the project's paths hold no spaces
awk -v iso="$(echo "$ISO_C" | tr '\n' ' ')" '
function complain(text) { print FILENAME ":" FNR ": " text; failed = 1 }

function folder_of(path) {
  while (sub("/[^/]*$", "", path)) if (path in listed) return path
  return ""
}

function allows_outside(folder, header,    count, prefixes, i) {
  count = split(outside[folder], prefixes)
  for (i = 1; i <= count; i++) if (substr("<" header, 1, length(prefixes[i])) == prefixes[i]) return 1
  return header in standard
}

BEGIN { for (i = split(iso, names); i > 0; i--) standard[names[i] ".h"] }

FNR == NR {
  if (!sub(":$", "", $1)) next
  for (i = 2; i <= NF; i++) {
    if (sub(">$", "", $i)) outside[$1] = outside[$1] " " $i
    else if ($i in listed) allowed[$1, $i]
    else complain($1 " cannot depend on " $i ", which is not listed before it")
  }
  listed[$1]
  allowed[$1, $1]
  next
}

FNR == 1 && (folder = folder_of(FILENAME)) == "" { complain("its folder is not in layers.txt") }

folder != "" && match($0, /^[ \t]*#[ \t]*include[ \t]*["<]/) {
  header = substr($0, RLENGTH + 1)
  sub(/[">].*/, "", header)
  if (substr($0, RLENGTH, 1) == "<") {
    if (!allows_outside(folder, header)) complain(folder " may not include <" header ">")
  } else if (header ~ /\.\./) {
    complain("name " header " by its path from src/")
  } else if (header !~ /\.glsl$/ && !((folder, folder_of("src/" header)) in allowed)) {
    complain(folder " may not include \"" header "\"")
  }
}

END { exit failed }
' "$(dirname "$0")/layers.txt" $(find src shaders -type f \( -name '*.[ch]' -o -name '*.def' -o -name '*.comp' -o -name '*.glsl' \))
