#!/bin/sh
# Prints the demo's corpus: the English prose of Debian's fortunes, with a blank line after each saying.
set -eu

cd "${FORTUNES:-/usr/share/games/fortunes}"
# Drops the % separators, overstruck characters and all that is not printable ASCII.
LC_ALL=C sed -e 's/^%$//' -e ':again' -e 's/[^\x08]\x08//' -e 't again' -e 's/\t/  /g' -e 's/[^ -~]//g' \
  art computers cookie definitions education food fortunes humorists kids law literature love medicine \
  miscellaneous people pets platitudes politics science sports wisdom work
