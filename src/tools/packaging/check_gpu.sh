#!/bin/sh
# In the bundle of `make dist`: checks every operator on the best Vulkan device, then times the benchmarks on it,
# beside PyTorch's CUDA mode if $PYTHON (python3) has that. Arguments go to bench/run.lua; see its --help.
set -eu
cd "$(dirname "$0")"
python=${PYTHON:-python3}

./oa-lua --devices
device=$(./oa-lua -e 'local oa = require "oa"; oa.setDevice "vulkan"; print(oa.device())')
echo "Checking the operators on $device"
./oa-lua spec/conformance/run.lua --device "$device" spec/conformance/cases/*.lua

if ./oa-lua --devices | grep -q "^$device .*, software"; then
  echo "$device is a software driver, whose speed says nothing about a GPU; the benchmarks are left out."
elif "$python" -c 'import torch; assert torch.cuda.is_available()' 2> /dev/null; then
  ./oa-lua bench/run.lua --device "$device" --no-compile --python "$python" "$@"
else
  ./oa-lua bench/run.lua --device "$device" --alone "$@"
fi
