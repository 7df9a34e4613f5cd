# bench/run.lua looks for this beside the binary. It measures the processor, so it is built for this very one.

bench: $(BUILD)/fma-peak
$(BUILD)/fma-peak: bench/fma_peak.c
	mkdir -p $(@D)
	$(CC) -std=c11 -D_GNU_SOURCE -O2 -Wall -Wextra -march=native -ffp-contract=fast -pthread $< -o $@

# make bench-against REVISION=main   builds that commit beside this tree, and compares the speed of the two
REVISION ?= HEAD
.PHONY: bench-against
bench-against:
	$(call install_and_build)
	other=$(BUILD)/revisions/$$(git rev-parse --verify '$(REVISION)^{commit}') && \
	  mkdir -p $$other && git archive '$(REVISION)' | tar -x -C $$other && \
	  $(MAKE) -C $$other BUILD=build build/oa-lua && \
	  $(BINARY) bench/against.lua --other $$other/build/oa-lua $(ARGS)

# make bench-ops ARGS='--only log,mul'   times single ops beside PyTorch
.PHONY: bench-ops
bench-ops: $(PYTHON_INSTALLED)
	$(call install_and_build)
	$(BINARY) bench/ops.lua --python '$(PYTHON)' $(ARGS)
