# Checks kernels that this processor cannot run. CASES and ARGS go to spec/conformance/run.lua.
#
# make test-arm64    cross-compiles for AArch64, and runs the NEON kernels under qemu-user
# make test-avx512   runs the AVX-512 kernels in Bochs

.PHONY: test-arm64 test-avx512
CASES ?= spec/conformance/cases/*.lua

# A shell script for the binary that $(1) starts, which must have chosen the kernels $(2).
define kernel_checks
$(1) -e 'print(assert(require("oa").devices()[1].description:match "$(2) kernels"))'
$(1) spec/conformance/run.lua $(ARGS) $(CASES)
$(1) -e 'require "spec.core.cpu.products"(); require "spec.core.cpu.accuracy"(); print "Products and functions are right."'
endef

SYSROOT ?= $(TOOLS)/arm64
ARM64_CC ?= aarch64-linux-gnu-gcc
ARM64_PACKAGES := liblua5.4-dev libjansson-dev zlib1g-dev libpng-dev libjpeg-dev libzip-dev libcsv-dev libpcre2-dev \
  libutf8proc-dev libedit-dev libcurl4-openssl-dev libstb-dev libb64-dev libmd-dev libprotobuf-c-dev
ARM64_LIBRARIES := $(SYSROOT)/usr/lib/aarch64-linux-gnu

$(SYSROOT)/installed: src/tools/emulators/cross.mk
	src/tools/emulators/sysroot.sh $(@D) arm64 $(ARM64_PACKAGES)
	touch $@

# Without OpenBLAS, so that every product meets our own kernels.
test-arm64: $(SYSROOT)/installed
	$(PACKAGES) install build arm64
	+PKG_CONFIG_SYSROOT_DIR=$(SYSROOT) PKG_CONFIG_LIBDIR=$(ARM64_LIBRARIES)/pkgconfig:$(SYSROOT)/usr/share/pkgconfig \
	  $(MAKE) BLAS=0 VULKAN=0 BUILD=$(BUILD)/arm64 CC='$(ARM64_CC) --sysroot=$(SYSROOT)' \
	  LUA_LIBRARY=$(ARM64_LIBRARIES)/liblua5.4.a $(BUILD)/arm64/oa-lua
	$(call kernel_checks,qemu-aarch64 -L $(SYSROOT) $(BUILD)/arm64/oa-lua,baseline)

test-avx512: export SCRIPT = $(call kernel_checks,/oa-lua,avx512)
test-avx512: $(BINARY)
	$(PACKAGES) install avx512
	echo "$$SCRIPT" | src/tools/emulators/bochs.sh $(BUILD)/bochs $(BINARY)
