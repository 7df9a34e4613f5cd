#!/bin/sh
# Unpacks a recent Mesa and glslc, with the C library that they need, into a folder. It installs nothing.
# FOLDER/bin/run runs a program on those libraries, and FOLDER serves as VULKAN_SDK.
# Usage: mesa.sh FOLDER
set -eu
target=$1
mkdir -p "$(dirname "$target")"
exec 9> "$target.lock" # clones share the folder
flock 9
[ ! -e "$target/installed" ] || exit 0

keyring=/usr/share/keyrings/debian-archive-keyring.gpg
if ! command -v apt-get > /dev/null || [ ! -e $keyring ]; then
  echo "This needs apt-get and Debian's keys (the package debian-archive-keyring) to fetch Mesa." >&2
  exit 1
fi

echo "Unpacking Mesa from Debian's trixie-backports into $target"
rm -rf "$target"
apt=$target/apt
mkdir -p "$apt/lists/partial" "$apt/archives/partial" "$apt/sources"
touch "$apt/status"
for suite in trixie trixie-backports; do
  echo "deb [signed-by=$keyring] ${DEBIAN_MIRROR:-http://deb.debian.org/debian} $suite main"
done > "$apt/sources/mesa.list"

fetch() {
  apt-get -qq -o Dir::Etc::sourcelist=- -o Dir::Etc::sourceparts="$apt/sources" -o Dir::State::lists="$apt/lists" \
    -o Dir::State::status="$apt/status" -o Dir::Cache="$apt" -o Debug::NoLocking=1 \
    -o APT::Sandbox::User="$(id -un)" "$@"
}
fetch update
fetch --download-only --no-install-recommends -t trixie-backports install \
  mesa-vulkan-drivers mesa-drm-shim glslc libvulkan-dev
for package in "$apt"/archives/*.deb; do dpkg-deb --extract "$package" "$target"; done
rm -rf "$apt"

mkdir "$target/bin" "$target/include"
ln -s ../usr/include/vulkan ../usr/include/vk_video "$target/include"
libraries=$(dirname "$(echo "$target"/usr/lib/*/libvulkan_radeon.so)")
ln -sr "$libraries" "$target/lib"
printf '#!/bin/sh\nexec "%s" --library-path "%s" "$@"\n' "$(echo "$libraries"/ld-linux*)" "$libraries" \
  > "$target/bin/run"
printf '#!/bin/sh\nexec "%s/bin/run" "%s/usr/bin/glslc" "$@"\n' "$target" "$target" > "$target/bin/glslc"
chmod +x "$target"/bin/*
touch "$target/installed"
