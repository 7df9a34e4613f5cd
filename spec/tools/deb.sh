#!/bin/sh
# Unpacks a package, without installing it, and trains and samples from its files in a folder outside the checkout.
# Usage: deb.sh PACKAGE
set -eu

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
dpkg-deb --extract "$1" "$folder"
depends=$(dpkg-deb --field "$1" Depends)
for package in libc6 libzip4 libjansson4; do
  echo "$depends" | grep -qw "$package" || { echo "The package does not depend on $package: $depends" >&2; exit 1; }
done

cd "$folder"
examples=usr/share/oa-lua/examples
usr/bin/oa-lua $examples/train_gpt.lua --data usr/share/doc/oa-lua/docs/reference/nn.md --steps 10 --out model.safetensors
sample=$(usr/bin/oa-lua $examples/sample.lua --checkpoint model.safetensors --prompt module --tokens 20)
case $sample in
  module??*) echo "The package trains and samples." ;;
  *) echo "Not a sample: $sample" >&2; exit 1 ;;
esac
