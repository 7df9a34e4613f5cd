# Compiles and links the binary and the libraries. Sources are found by wildcard; CFLAGS and LDFLAGS are the caller's
# and come last.

TARGET := $(shell $(CC) -dumpmachine 2>/dev/null)
MULTIARCH := $(shell $(CC) -print-multiarch 2>/dev/null)
pkg_config = $(shell pkg-config $(1) 2>/dev/null)

# The build with neither OpenBLAS nor Vulkan is for hosts that count bytes.
SMALL := $(filter 00,$(BLAS)$(VULKAN))

# Libraries

# Lua is linked whole and exported, so that C modules load. The binary follows lua_resume and lua_error to know which
# coroutine Ctrl-C must stop, and when it has (src/cli/process.c).
LUA_LIBRARY ?= $(call pkg_config,--variable=libdir lua5.4)/liblua5.4.a
LUA_LINK := -Wl,--export-dynamic,--wrap=lua_resume,--wrap=lua_error,--whole-archive $(LUA_LIBRARY) -Wl,--no-whole-archive

# The serial OpenBLAS starts no threads of its own, and its symbols stay local. Ours may call it at once
# thanks to src/core/cpu/blas_lock.c, and src/core/cpu/lapack.c takes the other calls that are wrapped.
OPENBLAS_LIBRARY ?= /usr/lib/$(MULTIARCH)/openblas-serial/libopenblas.a
OPENBLAS_INCLUDE ?= /usr/include/$(MULTIARCH)/openblas-serial
ifeq ($(BLAS),1)
  BLAS_FLAGS := -DOA_BLAS -isystem $(OPENBLAS_INCLUDE)
  BLAS_WRAPPED := blas_memory_alloc blas_memory_free xerbla_ _gfortran_concat_string \
    $(foreach routine,gemm trsm gemv symv laed4 lasd4,s$(routine)_ d$(routine)_)
  BLAS_LINK := $(OPENBLAS_LIBRARY) -Wl,--exclude-libs,$(notdir $(OPENBLAS_LIBRARY)) \
    $(BLAS_WRAPPED:%=-Xlinker --wrap=%)
endif

HELPERS := jansson libpng libjpeg libpcre2-8 zlib
# This one is loaded on first use, by the name that ends in its major version.
LIBZIP := $(basename $(realpath $(call pkg_config,--variable=libdir libzip)/libzip.so))
LIBRARY_FLAGS := $(patsubst -I%,-isystem %,$(call pkg_config,--cflags lua5.4 libzip $(HELPERS))) \
  $(BLAS_FLAGS) $(VULKAN_FLAGS)
HELPER_LINK := $(call pkg_config,--libs $(HELPERS)) -lcsv -lutf8proc
# These are built in, as OpenBLAS is, so that no host has to link them.
BUILT_IN_LINK := -l:libb64.a -l:libprotobuf-c.a -Wl,--exclude-libs,libb64.a:libprotobuf-c.a
SYSTEM_LINK := -lm -ldl -pthread
# Each shared library slows the binary's start by a few per cent, so it takes this one's archive where there is one.
UTF8PROC := $(or $(wildcard $(call pkg_config,--variable=libdir libutf8proc)/libutf8proc.a),-lutf8proc)
LIBRARIES := $(LUA_LINK) $(BLAS_LINK) $(BUILT_IN_LINK) $(patsubst -lutf8proc,$(UTF8PROC),$(HELPER_LINK)) $(SYSTEM_LINK)
# The same for the line editor, which brings three more. Their symbols stay local, as Vulkan drivers link them too.
EDITOR_ARCHIVES := $(wildcard $(patsubst %,/usr/lib/$(MULTIARCH)/lib%.a,edit tinfo bsd md))
ifeq ($(words $(EDITOR_ARCHIVES)),4)
  BINARY_LIBRARIES := $(EDITOR_ARCHIVES) -Wl,--exclude-libs,libedit.a:libtinfo.a:libbsd.a:libmd.a
else
  BINARY_LIBRARIES := $(call pkg_config,--libs libedit libmd)
endif
# `make dist` puts the shared libraries beside the binary. The older tag also serves the libraries that they need.
ifeq ($(RELOCATABLE),1)
  BINARY_LIBRARIES += -s -Wl,--disable-new-dtags,-rpath,'$$ORIGIN/lib'
endif
# The loader reads every relocation, and OpenBLAS alone has 400 KB of them unpacked.
PACKED_RELOCATIONS := $(if $(filter x86_64-%,$(TARGET)),-z pack-relative-relocs)
# The library is ISO C. A call of anything else finds no declaration, except where SYSTEM_FLAGS are added.
COMMON_FLAGS := -std=c11 -Isrc -O2 -fPIC -fvisibility=hidden -Wall -Wextra -Wshadow \
  -Werror=implicit-function-declaration $(LIBRARY_FLAGS)
# No exception of a host's passes through the core or the formats, so the small build gives them no tables for unwinding.
NO_UNWINDING := $(if $(SMALL),-fno-asynchronous-unwind-tables)
$(BUILD)/objects/core/%.o $(BUILD)/objects/formats/%.o: private COMMON_FLAGS += $(NO_UNWINDING)
# It compiles all but the kernels for size, except the few files that a small op or a replay spends its time in.
EVERY_CALL := %/core/capture/replay.o $(addprefix %/core/,context.o device.o matrix.o storage.o) \
  $(addprefix %/binding/,capture.o guards.o handles.o ops.o state.o values.o)
$(BUILD)/objects/%.o: private COMMON_FLAGS += $(if $(and $(SMALL),$(filter-out $(EVERY_CALL),$@)),-Os)
%/formats/libzip.o %/formats/libzip.c.tidy: private COMMON_FLAGS += -DOA_LIBZIP='"$(notdir $(LIBZIP))"'
SYSTEM_FLAGS := -D_GNU_SOURCE -pthread
SYSTEM_TARGETS := objects/core/os objects/cli fuzz hosts game \
  $(addprefix lint/,src/core/os src/cli src/dist spec bench examples)
$(foreach folder,$(SYSTEM_TARGETS),$(BUILD)/$(folder)/%): private COMMON_FLAGS += $(SYSTEM_FLAGS)

# Kernels are compiled once per variant, a compute type and an instruction set; the backend picks one at run time.

GENERAL_KERNELS := $(wildcard src/core/cpu/general/*.c)
KERNELS := $(GENERAL_KERNELS) $(wildcard src/core/cpu/float/*.c)

SIMD ?= $(if $(filter x86_64-%,$(TARGET)),avx2 $(if $(SMALL),,avx512))
# Without these variants, every integer computes in the baseline's i64.
SIMD_INTEGERS := $(if $(SMALL),,$(if $(filter avx2,$(SIMD)),i32_avx2 i64_avx2))
VARIANTS := f32_baseline f64_baseline i64_baseline $(SIMD:%=f32_%) $(SIMD_INTEGERS)
%/core/cpu/cpu.o %/core/cpu/cpu.c.tidy: private COMMON_FLAGS += $(addprefix -DOA_HAS_,$(SIMD) $(SIMD_INTEGERS))
# In the small build, only the variant that trains on most machines is compiled for speed.
SECOND_RANK := $(if $(SMALL),-Os)
f32_baseline_FLAGS := -DOA_COMPUTE_F32 $(if $(SIMD),$(SECOND_RANK))
$(BUILD)/kernels/f32_baseline/core/cpu/float/multiply.o: private CPPFLAGS += $(if $(SMALL),-O2) # Products stay fast.
f64_baseline_FLAGS := -DOA_COMPUTE_F64 $(SECOND_RANK)
i64_baseline_FLAGS := -DOA_COMPUTE_I64 $(SECOND_RANK)
i32_avx2_FLAGS := -DOA_COMPUTE_I32 -mavx2
i64_avx2_FLAGS := -DOA_COMPUTE_I64 -mavx2
f32_avx2_FLAGS := -DOA_COMPUTE_F32 -mavx2 -mfma -mf16c
f32_avx512_FLAGS := $(f32_avx2_FLAGS) -mavx512f -mavx512vl -mavx512dq -mavx512bw -mprefer-vector-width=512

kernel_flags = -O3 -fno-trapping-math -fno-math-errno -ffp-contract=fast $(NO_UNWINDING) -DOA_VARIANT=$(1) \
  $($(1)_FLAGS)
kernel_sources = $(if $(filter i%,$(1)),$(GENERAL_KERNELS),$(KERNELS))
kernel_objects = $(patsubst src/%.c,$(BUILD)/kernels/$(1)/%.o,$(call kernel_sources,$(1)))

# Objects

objects = $(patsubst src/%.c,$(BUILD)/objects/%.o,$(1))

CORE_SOURCES := $(filter-out $(KERNELS),$(call find,src/core src/formats,*.c)) $(VULKAN_SOURCES) src/api/backends.c
BINDING_SOURCES := $(wildcard src/lua/binding/*.c)
HOST_SOURCES := $(filter-out $(CORE_SOURCES),$(wildcard src/api/*.c src/lua/host/*.c))
BINARY_SOURCES := $(wildcard src/cli/*.c)

# All that does not depend on Lua's headers.
CORE_OBJECTS := $(foreach variant,$(VARIANTS),$(call kernel_objects,$(variant))) $(call objects,$(CORE_SOURCES)) \
  $(SHADER_OBJECTS) $(BUILD)/embedded/onnx.pb-c.o $(BUILD)/embedded/$(if $(SMALL),packed/)oa_lua_sources.o
LIBRARY_OBJECTS := $(CORE_OBJECTS) $(call objects,$(BINDING_SOURCES) $(HOST_SOURCES))
# The binary's Lua is never packed, as `help` reads its comments.
OBJECTS := $(subst /embedded/packed/,/embedded/,$(LIBRARY_OBJECTS)) $(call objects,$(BINARY_SOURCES)) \
  $(BUILD)/embedded/oa_binary_sources.o

# The core does not see the public headers.
$(BUILD)/objects/api/%.o $(BUILD)/objects/lua/%.o $(BUILD)/objects/cli/%.o $(BUILD)/lint/%.tidy: \
  private COMMON_FLAGS += -Isrc/include

define compile
echo "  CC    $(@:$(BUILD)/%=%)"
mkdir -p $(@D)
$(CC) $(COMMON_FLAGS) $(1) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@
endef

$(BINARY): $(OBJECTS)
	echo "  LINK  $@"
	$(CC) $(CFLAGS) $(PACKED_RELOCATIONS) $(OBJECTS) $(LIBRARIES) $(BINARY_LIBRARIES) $(LDFLAGS) -o $@

# Both libraries are one object in which only the public names are global, so that a host's own BLAS and Vulkan
# symbols neither clash with ours nor replace them. Lua is left for the host to supply.

ABI_VERSION := 1
STATIC_LIBRARY := $(BUILD)/liboa-lua.a
SHARED_LIBRARY := $(BUILD)/liboa-lua.so.$(ABI_VERSION)
# What a host links after the static library.
HOST_LINK := $(call pkg_config,--libs lua5.4) $(HELPER_LINK) $(SYSTEM_LINK)
OBJCOPY ?= objcopy

.PHONY: libraries
all: libraries
libraries: $(STATIC_LIBRARY) $(SHARED_LIBRARY) $(BUILD)/host-link

# For hosts that make does not build: `cc host.c liboa-lua.a @host-link`.
$(BUILD)/host-link: $(BUILD)/settings
	echo '$(HOST_LINK)' > $@

$(BUILD)/oa-lua.o: $(LIBRARY_OBJECTS)
	$(CC) -r -nostdlib -Wl,--force-group-allocation $^ $(BLAS_LINK) $(BUILT_IN_LINK) -lgcc -o $@
	$(OBJCOPY) --localize-hidden --wildcard --keep-global-symbol='oa_*' --keep-global-symbol=luaopen_oa $@

$(STATIC_LIBRARY): $(BUILD)/oa-lua.o
	echo "  AR    $@"
	rm -f $@
	$(AR) rcs $@ $<

$(SHARED_LIBRARY): $(BUILD)/oa-lua.o
	echo "  LINK  $@"
	$(CC) $(CFLAGS) -shared -Wl,-soname,$(@F) $(if $(SMALL),-s -Xlinker --gc-sections) $(PACKED_RELOCATIONS) $< $(HELPER_LINK) \
	  $(SYSTEM_LINK) $(LDFLAGS) -o $@

$(BUILD)/objects/%.o: src/%.c $(BUILD)/settings
	$(call compile)

define variant_rule
$(BUILD)/kernels/$(1)/%.o: src/%.c $(BUILD)/settings
	$$(call compile,$(call kernel_flags,$(1)))
endef
$(foreach variant,$(VARIANTS),$(eval $(call variant_rule,$(variant))))

# Rewritten only when a setting changes, which then rebuilds everything.
SETTINGS := $(CC) $(GLSLC) $(COMMON_FLAGS) $(SYSTEM_FLAGS) \
  $(foreach variant,$(VARIANTS),$(call kernel_flags,$(variant))) $(CPPFLAGS) $(CFLAGS) $(LIBRARIES) $(LDFLAGS)
$(BUILD)/settings: export SETTINGS := $(SETTINGS)
$(BUILD)/settings: FORCE
	$(PACKAGES) check $(BUILD_PACKAGES)
	mkdir -p $(@D)
	echo "$$SETTINGS" | cmp -s - $@ || echo "$$SETTINGS" > $@

# Built-in Lua. The folders are prerequisites too, so that removing a file is noticed.

lua_tree = $(shell find $(1) -type d -o -name '*.lua' 2>/dev/null)

LIBRARY_LUA := $(BUILD)/embedded/oa_lua_sources.c $(BUILD)/embedded/packed/oa_lua_sources.c
$(LIBRARY_LUA): TREES := src/lua/oa=oa models=oa.models.families
$(LIBRARY_LUA): $(call lua_tree,src/lua/oa models)
$(BUILD)/embedded/oa_binary_sources.c: TREES := src/cli/oa=oa
$(BUILD)/embedded/oa_binary_sources.c: $(call lua_tree,src/cli/oa)

$(BUILD)/embedded/%.c: src/tools/rules/embed_lua.sh $(BUILD)/settings
	mkdir -p $(@D)
	PACK=$(filter packed/%,$*) src/tools/rules/embed_lua.sh $(notdir $*) $(TREES) > $@

$(BUILD)/embedded/%.o: $(BUILD)/embedded/%.c $(BUILD)/settings
	$(call compile)

-include $(OBJECTS:.o=.d)
