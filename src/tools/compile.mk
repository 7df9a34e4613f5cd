# Compiles and links the binary. Sources are found by wildcard; CFLAGS and LDFLAGS are the caller's and come last.

TARGET := $(shell $(CC) -dumpmachine 2>/dev/null)
MULTIARCH := $(shell $(CC) -print-multiarch 2>/dev/null)
pkg_config = $(shell pkg-config $(1) 2>/dev/null)

# Libraries

# Lua is linked whole and exported, so that C modules load. The binary follows lua_resume to know which coroutine
# Ctrl-C must stop (src/lua/cli/process.c).
LUA_LIBRARY ?= $(call pkg_config,--variable=libdir lua5.4)/liblua5.4.a
LUA_LINK := -Wl,--export-dynamic,--wrap=lua_resume,--whole-archive $(LUA_LIBRARY) -Wl,--no-whole-archive

# The serial OpenBLAS starts no threads of its own, and its symbols stay local. Ours may call it at once
# thanks to src/core/cpu/blas_lock.c.
OPENBLAS_LIBRARY ?= /usr/lib/$(MULTIARCH)/openblas-serial/libopenblas.a
OPENBLAS_INCLUDE ?= /usr/include/$(MULTIARCH)/openblas-serial
ifeq ($(BLAS),1)
  BLAS_FLAGS := -DOA_BLAS -isystem $(OPENBLAS_INCLUDE)
  BLAS_LINK := $(OPENBLAS_LIBRARY) -Wl,--exclude-libs,$(notdir $(OPENBLAS_LIBRARY)) \
    -Wl,--wrap=blas_memory_alloc,--wrap=blas_memory_free
endif

HELPERS := jansson libpng libjpeg libzip libpcre2-8 zlib
LIBRARY_FLAGS := $(patsubst -I%,-isystem %,$(call pkg_config,--cflags lua5.4 $(HELPERS))) \
  $(BLAS_FLAGS) $(VULKAN_FLAGS)
HELPER_LINK := $(call pkg_config,--libs $(HELPERS)) -lcsv
ifeq ($(RELOCATABLE),1)
  HELPER_LINK := -Wl,-Bstatic $(HELPER_LINK) -Wl,-Bdynamic -s
endif
LIBRARIES := $(LUA_LINK) $(BLAS_LINK) $(HELPER_LINK) -lm -ldl -pthread
BINARY_LIBRARIES := $(call pkg_config,--libs libedit)
COMMON_FLAGS := -std=c11 -D_GNU_SOURCE -Isrc -O2 -fPIC -fvisibility=hidden -Wall -Wextra -Wshadow -pthread \
  $(LIBRARY_FLAGS)

# Kernels are compiled once per variant, a compute type and an instruction set; the backend picks one at run time.

GENERAL_KERNELS := $(wildcard src/core/cpu/general/*.c)
KERNELS := $(GENERAL_KERNELS) $(wildcard src/core/cpu/float/*.c)

VARIANTS := f32_baseline f64_baseline i64_baseline $(if $(filter x86_64-%,$(TARGET)),f32_avx2 f32_avx512)
f32_baseline_FLAGS := -DOA_COMPUTE_F32
f64_baseline_FLAGS := -DOA_COMPUTE_F64
i64_baseline_FLAGS := -DOA_COMPUTE_I64
f32_avx2_FLAGS := $(f32_baseline_FLAGS) -mavx2 -mfma -mf16c
f32_avx512_FLAGS := $(f32_avx2_FLAGS) -mavx512f -mavx512vl -mavx512dq -mavx512bw -mprefer-vector-width=512

kernel_flags = -O3 -fno-trapping-math -fno-math-errno -ffp-contract=fast -DOA_VARIANT=$(1) $($(1)_FLAGS)
kernel_sources = $(if $(filter i64_%,$(1)),$(GENERAL_KERNELS),$(KERNELS))
kernel_objects = $(patsubst src/%.c,$(BUILD)/kernels/$(1)/%.o,$(call kernel_sources,$(1)))

# Objects

LIBRARY_SOURCES := $(filter-out $(KERNELS),$(call find,src/core,*.c)) $(VULKAN_SOURCES) $(wildcard src/lua/*.c)
BINARY_SOURCES := $(wildcard src/lua/cli/*.c)

LIBRARY_OBJECTS := $(foreach variant,$(VARIANTS),$(call kernel_objects,$(variant))) \
  $(LIBRARY_SOURCES:src/%.c=$(BUILD)/objects/%.o) $(SHADER_OBJECTS) $(BUILD)/embedded/oa_lua_sources.o
OBJECTS := $(LIBRARY_OBJECTS) $(BINARY_SOURCES:src/%.c=$(BUILD)/objects/%.o) $(BUILD)/embedded/oa_binary_sources.o

define compile
echo "  CC    $(@:$(BUILD)/%=%)"
mkdir -p $(@D)
$(CC) $(COMMON_FLAGS) $(1) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@
endef

$(BINARY): $(OBJECTS)
	echo "  LINK  $@"
	$(CC) $(CFLAGS) $(OBJECTS) $(LIBRARIES) $(BINARY_LIBRARIES) $(LDFLAGS) -o $@

$(BUILD)/objects/%.o: src/%.c $(BUILD)/settings
	$(call compile)

define variant_rule
$(BUILD)/kernels/$(1)/%.o: src/%.c $(BUILD)/settings
	$$(call compile,$(call kernel_flags,$(1)))
endef
$(foreach variant,$(VARIANTS),$(eval $(call variant_rule,$(variant))))

# Rewritten only when a setting changes, which then rebuilds everything.
SETTINGS := $(CC) $(GLSLC) $(COMMON_FLAGS) $(foreach variant,$(VARIANTS),$(call kernel_flags,$(variant))) \
  $(CPPFLAGS) $(CFLAGS) $(LIBRARIES) $(LDFLAGS)
$(BUILD)/settings: export SETTINGS := $(SETTINGS)
$(BUILD)/settings: FORCE
	$(PACKAGES) check $(BUILD_PACKAGES)
	mkdir -p $(@D)
	echo "$$SETTINGS" | cmp -s - $@ || echo "$$SETTINGS" > $@

# Built-in Lua. The folders are prerequisites too, so that removing a file is noticed.

lua_tree = $(shell find $(1) -type d -o -name '*.lua' 2>/dev/null)

$(BUILD)/embedded/oa_lua_sources.c: TREES := src/lua/oa=oa models=oa.models
$(BUILD)/embedded/oa_lua_sources.c: $(call lua_tree,src/lua/oa models)
$(BUILD)/embedded/oa_binary_sources.c: TREES := src/lua/cli=oa.binary
$(BUILD)/embedded/oa_binary_sources.c: $(call lua_tree,src/lua/cli)

$(BUILD)/embedded/%.c: src/tools/embed_lua.sh
	mkdir -p $(@D)
	src/tools/embed_lua.sh $* $(TREES) > $@

$(BUILD)/embedded/%.o: $(BUILD)/embedded/%.c $(BUILD)/settings
	$(call compile)

-include $(OBJECTS:.o=.d)
