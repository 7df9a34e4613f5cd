# bench/run.lua looks for this beside the binary. It measures the processor, so it is built for this very one.

bench: $(BUILD)/fma-peak
$(BUILD)/fma-peak: bench/fma_peak.c
	mkdir -p $(@D)
	$(CC) -std=c11 -D_GNU_SOURCE -O2 -Wall -Wextra -march=native -ffp-contract=fast -pthread $< -o $@
