#!/bin/sh
# Prints the demo's corpus: the English prose of Debian's fortunes, one saying to a line.
set -eu

cd "${FORTUNES:-/usr/share/games/fortunes}"
# A minute is too short to learn names, tables and code as well. So this drops overstruck characters, the attributions,
# and the sayings that are more than sentences of ASCII letters and punctuation.
LC_ALL=C sed -e ':again' -e 's/[^\x08]\x08//' -e 't again' \
  art computers cookie definitions education food fortunes humorists kids law literature love medicine \
  miscellaneous people pets platitudes politics science sports wisdom work |
  LC_ALL=C awk '
    /^%$/ {
      gsub(/[ \t]+/, " ", saying); sub(/^ /, "", saying); sub(/ $/, "", saying)
      if (saying ~ /^["A-Z][-A-Za-z0-9 ,.;:!?"\047()]*[.!?"]$/) print saying
      saying = ""; attributed = 0; next
    }
    /^[ \t]*-- ?[A-Za-z"]/ { attributed = 1 }
    !attributed { saying = saying " " $0 }'
