# `make fuzz` runs each of FUZZ_TARGETS for FUZZ_SECONDS under libFuzzer and the sanitizers. See docs/internals/fuzzing.md.

FUZZ := $(BUILD)/fuzz
FUZZ_TARGETS ?= safetensors npy npz gguf onnx idx csv image tokens ops
FUZZ_SECONDS ?= 120
FUZZ_CC ?= clang
FUZZ_FLAGS := -O1 -g -Wno-pass-failed -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all
FUZZ_RUNS := $(FUZZ_TARGETS:%=fuzz-%)
.PHONY: fuzz fuzzer $(FUZZ_RUNS)

fuzz:
	$(PACKAGES) install $(BUILD_PACKAGES) test fuzz
	$(MAKE) --keep-going $(FUZZ_RUNS)

# The core alone, with the baseline kernels.
fuzzer:
	$(MAKE) BUILD=$(FUZZ)/build CC='$(FUZZ_CC)' CFLAGS='$(FUZZ_FLAGS)' BLAS=0 VULKAN=0 \
	  VARIANTS='$(filter %_baseline,$(VARIANTS))' $(FUZZ)/build/fuzzer

$(FUZZ)/seeds: spec/fuzz/seeds.lua | $(BINARY)
	rm -rf $@
	mkdir -p $@
	$(BINARY) $< $@ || { rm -rf $@; exit 1; }

# The corpus grows from run to run.
$(FUZZ_RUNS): fuzz-%: fuzzer $(FUZZ)/seeds
	mkdir -p $(FUZZ)/corpus/$* $(FUZZ)/findings
	$(FUZZ)/build/fuzzer --target=$* -max_total_time=$(FUZZ_SECONDS) -timeout=20 \
	  -artifact_prefix=$(FUZZ)/findings/$*- $(FUZZ)/corpus/$* $(FUZZ)/seeds/$* > $(FUZZ)/$*.log 2>&1 \
	  || { tail -n 60 $(FUZZ)/$*.log; exit 1; }
	echo "  FUZZ  $*: $$(tail -n 1 $(FUZZ)/$*.log)"

# These rules serve the inner make.

FUZZER_OBJECTS := $(patsubst spec/%.c,$(BUILD)/%.o,$(wildcard spec/fuzz/*.c))
WIDER_KERNELS := oa_cpu_kernels_f32_avx2 oa_cpu_kernels_f32_avx512

$(FUZZER_OBJECTS): $(BUILD)/%.o: spec/%.c $(BUILD)/settings
	$(call compile)
-include $(FUZZER_OBJECTS:.o=.d)

$(BUILD)/fuzzer: $(FUZZER_OBJECTS) $(filter-out %_sources.o,$(CORE_OBJECTS))
	echo "  LINK  $@"
	$(CC) $(CFLAGS) -fsanitize=fuzzer $^ $(WIDER_KERNELS:%=-Wl,--defsym=%=oa_cpu_kernels_f32_baseline) \
	  $(BUILT_IN_LINK) $(HELPER_LINK) $(SYSTEM_LINK) -o $@
