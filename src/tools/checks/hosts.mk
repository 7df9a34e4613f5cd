# make test-threads  trains on eight threads at once under ThreadSanitizer
# make test-small    checks that the library without OpenBLAS and Vulkan trains, and stays under 2 MB
# make bench-idle    measures the share of a core that one small product per frame takes

.PHONY: test-threads test-small bench-idle

$(BUILD)/hosts/%: spec/lua/host/%.c spec/lua/host/host.h $(STATIC_LIBRARY)
	echo "  LINK  $@"
	mkdir -p $(@D)
	$(CC) $(COMMON_FLAGS) -Isrc/include $(CFLAGS) $< $(STATIC_LIBRARY) $(HOST_LINK) $(LDFLAGS) -o $@

# Only the baseline kernels: the wider ones are the same sources, and would take minutes to instrument.
test-threads:
	$(PACKAGES) install $(filter-out vulkan,$(BUILD_PACKAGES))
	$(MAKE) BUILD=$(BUILD)/tsan VULKAN=0 SIMD= CFLAGS='-O1 -g1 -fsanitize=thread' $(BUILD)/tsan/hosts/threads
	TSAN_OPTIONS=halt_on_error=1 $(BUILD)/tsan/hosts/threads
	echo "ThreadSanitizer found nothing."

SMALL_LIBRARY := $(BUILD)/small/$(notdir $(SHARED_LIBRARY))
test-small:
	$(PACKAGES) install build
	$(MAKE) BUILD=$(BUILD)/small BLAS=0 VULKAN=0 libraries $(BUILD)/small/hosts/threads
	$(BUILD)/small/hosts/threads
	wc -c $(SMALL_LIBRARY)
	test $$(wc -c < $(SMALL_LIBRARY)) -lt 2000000

bench-idle: $(BUILD)/hosts/idle
	$< 300
