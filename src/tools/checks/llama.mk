# make bench-llama   times SmolLM2 beside llama.cpp; LLAMA_ARGS='--peer PATH' compares with another llama-bench.
# `make bench` includes it, unless ARGS chooses workloads. The GGUF files are made once, and kept with the tools.

LLAMA := $(TOOLS)/llama.cpp
LLAMA_MODEL := HuggingFaceTB/SmolLM2-135M-Instruct
LLAMA_STEM := $(TOOLS)/gguf/$(notdir $(LLAMA_MODEL))

$(LLAMA)/installed: CONDA_PACKAGES := 'llama.cpp=*=cpu*' gguf safetensors time
$(LLAMA)/installed: OVERRIDE := bench/llama.lua --peer /path/to/llama-bench

$(LLAMA_STEM)-F16.gguf: bench/write_gguf.py | $(LLAMA)/installed
	$(call install_and_build)
	mkdir -p $(@D)
	folder=$$($(BINARY) bench/llama_model.lua $(LLAMA_MODEL)) && $(LLAMA)/bin/python $< "$$folder" $@

# Rows of 576 are too narrow for the Q6_K that a Q4_0 file's embedding usually gets, so llama-quantize gives it Q8_0.
$(LLAMA_STEM)-Q%.gguf: $(LLAMA_STEM)-F16.gguf
	$(LLAMA)/bin/llama-quantize $< $@ Q$* > $@.log 2>&1 || { cat $@.log; exit 1; }

.PHONY: bench-llama
bench-llama: $(LLAMA)/installed $(LLAMA_STEM)-Q8_0.gguf $(LLAMA_STEM)-Q4_0.gguf
	$(call install_and_build)
	$(BINARY) bench/llama.lua --files $(LLAMA_STEM)-Q8_0.gguf,$(LLAMA_STEM)-Q4_0.gguf --time $(LLAMA)/bin/time \
	  --peer $(LLAMA)/bin/llama-bench $(LLAMA_ARGS)
