# Checks kernels that this processor cannot run. CASES and ARGS go to spec/conformance/run.lua.
#
# make test-arm64   cross-compiles for AArch64, and runs the NEON kernels under qemu-user
# make test-wide    compiles the code for 512-bit vectors to AVX2 instructions, and runs that

.PHONY: test-arm64 test-wide
CASES ?= spec/conformance/cases/*.lua

# $(1) starts the binary.
define check_kernels
$(1) -e 'print(require("oa").devices()[1].description)'
$(1) spec/conformance/run.lua $(ARGS) $(CASES)
$(1) -e 'require "spec.matrix.products"(); require "spec.matrix.accuracy"(); print "Products and functions are right."'
endef

# Without OpenBLAS, so that every product meets our own kernels.
EMULATED_BUILD = $(MAKE) BLAS=0 VULKAN=0

SYSROOT ?= $(TOOLS)/arm64
ARM64_CC ?= aarch64-linux-gnu-gcc
ARM64_PACKAGES := liblua5.4-dev libjansson-dev zlib1g-dev libpng-dev libjpeg-dev libzip-dev libcsv-dev libpcre2-dev \
  libedit-dev libcurl4-openssl-dev libstb-dev
ARM64_LIBRARIES := $(SYSROOT)/usr/lib/aarch64-linux-gnu

$(SYSROOT)/installed: src/tools/cross.mk
	src/tools/sysroot.sh $(@D) arm64 $(ARM64_PACKAGES)
	touch $@

test-arm64: $(SYSROOT)/installed
	$(PACKAGES) install build arm64
	+PKG_CONFIG_SYSROOT_DIR=$(SYSROOT) PKG_CONFIG_LIBDIR=$(ARM64_LIBRARIES)/pkgconfig:$(SYSROOT)/usr/share/pkgconfig \
	  $(EMULATED_BUILD) BUILD=$(BUILD)/arm64 CC='$(ARM64_CC) --sysroot=$(SYSROOT)' \
	  LUA_LIBRARY=$(ARM64_LIBRARIES)/liblua5.4.a all
	$(call check_kernels,qemu-aarch64 -L $(SYSROOT) $(BUILD)/arm64/oa-lua)

test-wide:
	$(PACKAGES) install build
	+$(EMULATED_BUILD) BUILD=$(BUILD)/wide f32_avx2_FLAGS='$(f32_avx2_FLAGS) -DOA_WIDE_VECTORS -Wno-psabi' all
	$(call check_kernels,OA_CPU=avx2 $(BUILD)/wide/oa-lua)
