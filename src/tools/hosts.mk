# make test-threads  trains on eight threads at once under ThreadSanitizer
# make test-small    checks that the library without OpenBLAS and Vulkan stays under 2 MB
# make bench-idle    measures the share of a core that one small product per frame takes

.PHONY: test-threads test-small bench-idle

# From the objects, whose names are not yet local.
$(BUILD)/hosts/%: spec/hosts/%.c spec/hosts/host.h $(LIBRARY_OBJECTS)
	echo "  LINK  $@"
	mkdir -p $(@D)
	$(CC) $(COMMON_FLAGS) -Isrc/include $(CFLAGS) $< $(LIBRARY_OBJECTS) $(BLAS_LINK) $(HOST_LINK) $(LDFLAGS) -o $@

# The baseline kernels stand in for the wider ones, which are the same sources and would take minutes to instrument.
test-threads: STAND_INS := $(foreach variant,$(filter-out %_baseline,$(VARIANTS)),\
  -Wl,--defsym=oa_cpu_kernels_$(variant)=oa_cpu_kernels_f32_baseline)
test-threads:
	$(PACKAGES) install $(filter-out vulkan,$(BUILD_PACKAGES))
	$(MAKE) BUILD=$(BUILD)/tsan VULKAN=0 VARIANTS='$(filter %_baseline,$(VARIANTS))' CFLAGS='-O1 -g1 -fsanitize=thread' \
	  LDFLAGS='$(STAND_INS)' $(BUILD)/tsan/hosts/threads
	TSAN_OPTIONS=halt_on_error=1 $(BUILD)/tsan/hosts/threads
	echo "ThreadSanitizer found nothing."

SMALL_LIBRARY := $(BUILD)/small/$(notdir $(SHARED_LIBRARY))
test-small:
	$(PACKAGES) install build
	$(MAKE) BUILD=$(BUILD)/small BLAS=0 VULKAN=0 libraries
	wc -c $(SMALL_LIBRARY)
	test $$(wc -c < $(SMALL_LIBRARY)) -lt 2000000

bench-idle: $(BUILD)/hosts/idle
	$< 300
