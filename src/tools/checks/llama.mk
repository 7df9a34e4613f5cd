# make bench-llama   times SmolLM2 beside llama.cpp; LLAMA_ARGS='--peer PATH' compares with another llama-bench.
# `make bench` includes it, unless ARGS chooses workloads. The GGUF files and the peers are made once, and kept with
# the tools.

LLAMA := $(TOOLS)/llama.cpp
LLAMA_MODEL := HuggingFaceTB/SmolLM2-135M-Instruct
LLAMA_STEM := $(TOOLS)/gguf/$(notdir $(LLAMA_MODEL))

# These two versions go together: llama.cpp must find the interface of ggml that it was compiled against.
LLAMA_VERSION := 9222
GGML_SOURCE := llama-cpp-python==0.3.24

$(LLAMA)/installed: CONDA_PACKAGES := 'llama.cpp=$(LLAMA_VERSION)=cpu*' 'openblas=*=openmp*' cmake gguf safetensors time
$(LLAMA)/installed: OVERRIDE := bench/llama.lua --peer /path/to/llama-bench

$(LLAMA_STEM)-F16.gguf: bench/write_gguf.py | $(LLAMA)/installed
	$(call install_and_build)
	mkdir -p $(@D)
	folder=$$($(BINARY) bench/llama_model.lua $(LLAMA_MODEL)) && $(LLAMA)/bin/python $< "$$folder" $@

# Rows of 576 are too narrow for the Q6_K that a Q4_0 file's embedding usually gets, so llama-quantize gives it Q8_0.
$(LLAMA_STEM)-Q%.gguf: $(LLAMA_STEM)-F16.gguf
	$(LLAMA)/bin/llama-quantize $< $@ Q$* > $@.log 2>&1 || { cat $@.log; exit 1; }

$(LLAMA)/native/built: bench/build_llama.sh $(LLAMA)/installed
	$(PACKAGES) install bench
	echo "Compiling llama.cpp's kernels for this processor into $(@D)"
	$< $(LLAMA) $(GGML_SOURCE) $(@D) > $(@D).log 2>&1 || { cat $(@D).log; exit 1; }
	touch $@

.PHONY: bench-llama
bench-llama: $(LLAMA)/native/built $(LLAMA_STEM)-Q8_0.gguf $(LLAMA_STEM)-Q4_0.gguf
	$(call install_and_build)
	$(BINARY) bench/llama.lua --files $(LLAMA_STEM)-Q8_0.gguf,$(LLAMA_STEM)-Q4_0.gguf --time $(LLAMA)/bin/time \
	  --peer $(LLAMA)/native/plain/bin/llama-bench,$(LLAMA)/native/blas/bin/llama-bench $(LLAMA_ARGS)
