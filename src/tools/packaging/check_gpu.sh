#!/bin/sh
# In the bundle of `make dist`: checks every operator on the best Vulkan device, times the benchmarks on it, beside
# PyTorch's CUDA mode if $PYTHON (python3) has that, and writes all that it prints to gpu-report.txt in the current
# folder. $ONLY names workloads between commas. Arguments go to bench/run.lua; see its --help.
set -u
report=$PWD/gpu-report.txt
cd "$(dirname "$0")" || exit
python=${PYTHON:-python3}
only=${ONLY:+--only $ONLY}
scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT

heading() { printf '\n== %s\n' "$1"; }

# A part that fails is noted, and the report goes on.
attempt() { "$@" || { echo "This part failed." && touch "$scratch/failed"; }; }

# shellcheck disable=SC2086 # $only is two words or none
time_workloads() {
  heading Benchmarks
  if "$python" -c 'import torch; assert torch.cuda.is_available()' 2> /dev/null; then
    attempt ./oa-lua bench/run.lua --device "$device" $only --no-compile --python "$python" "$@"
  else
    attempt ./oa-lua bench/run.lua --device "$device" $only --alone "$@"
  fi
  heading Kernels
  attempt env OA_VULKAN_REPORT="$scratch/pipelines" ./oa-lua bench/profile.lua --device "$device" $only
  heading Pipelines
  grep '^pipeline' "$scratch/pipelines" | cut -f 2- | sort
}

check() {
  heading Device
  ./oa-lua -v
  uname -srm
  ./oa-lua --devices
  opening='local oa = require "oa"; oa.setDevice "vulkan"; print(oa.device())'
  if ! device=$(OA_VULKAN_REPORT=$scratch/device ./oa-lua -e "$opening"); then
    touch "$scratch/failed"
    return
  fi
  cut -f 2- "$scratch/device" | tr '\t' '\n'
  heading "Operators on $device"
  attempt ./oa-lua spec/conformance/run.lua --device "$device" spec/conformance/cases/*.lua
  if [ -z "$only" ] && ./oa-lua --devices | grep -q "^$device .*, software"; then
    echo "$device is a software driver, whose speed says nothing about a GPU; the benchmarks are left out."
  else
    time_workloads "$@"
  fi
}

check "$@" 2>&1 | tee "$report" || exit
printf '\nThe report is in %s\n' "$report"
[ ! -e "$scratch/failed" ]
