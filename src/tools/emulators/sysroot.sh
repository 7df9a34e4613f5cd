#!/bin/sh
# Unpacks another architecture's Debian packages, with all that they depend on, into a folder. apt keeps its lists and
# downloads in there too, so the system's own packages stay as they are.
# Usage: sysroot.sh FOLDER ARCHITECTURE PACKAGE...
set -eu

mkdir -p "$1"
root=$(cd "$1" && pwd)
architecture=$2
shift 2

mkdir -p "$root/apt/lists/partial" "$root/apt/archives/partial"
touch "$root/apt/status"
apt() {
  apt-get -qq -o Dir::State="$root/apt" -o Dir::State::status="$root/apt/status" -o Dir::Cache="$root/apt" \
    -o APT::Architecture="$architecture" -o APT::Architectures="$architecture" -o APT::Sandbox::User="$(id -un)" \
    -o Debug::NoLocking=true "$@"
}

echo "Unpacking for $architecture into $root: $*"
# One unreachable repository should not stop a download that does not need it.
apt update || true
apt install --download-only --no-install-recommends "$@"
for package in "$root"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done

# Some libraries are links to absolute paths, which would lead out of the folder.
find "$root" -type l -lname '/*' | while read -r link; do ln -sfnr "$root$(readlink "$link")" "$link"; done
