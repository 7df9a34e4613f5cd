# make test-sanitized  runs the specs under AddressSanitizer and UndefinedBehaviorSanitizer
#
# Left out is what loads the library into a program that was built without them, and Vulkan, whose time and leaks are
# the software driver's. Any report ends the process, and so fails its spec.

SANITIZED := $(BUILD)/sanitized
SANITIZER_FLAGS := -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
UNSANITIZED_SPECS := spec/hosts/% spec/luajit_spec.lua spec/game_spec.lua

.PHONY: test-sanitized
test-sanitized:
	$(PACKAGES) install $(filter-out vulkan,$(BUILD_PACKAGES)) test
	$(MAKE) BUILD=$(SANITIZED) VULKAN=0 SIMD='$(filter avx2,$(SIMD))' CFLAGS='$(SANITIZER_FLAGS)' $(SANITIZED)/oa-lua
	ASAN_OPTIONS=allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1 \
	  LSAN_OPTIONS=suppressions=$(abspath spec/known_leaks.txt):print_suppressions=0 \
	  $(SANITIZED)/oa-lua spec/run.lua $(or $(SPECS),$(filter-out $(UNSANITIZED_SPECS),$(call find,spec,*_spec.lua)))
