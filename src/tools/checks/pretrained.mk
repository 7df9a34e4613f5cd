# `make test-pretrained` downloads two published models and compares them with `transformers`, which comes from
# conda-forge unless TRANSFORMERS_PYTHON names a Python that has it.

PRETRAINED_MODELS ?= distilbert/distilgpt2 HuggingFaceTB/SmolLM2-135M-Instruct

ifndef TRANSFORMERS_PYTHON
  TRANSFORMERS_PYTHON := $(TOOLS)/transformers/bin/python
  TRANSFORMERS_INSTALLED := $(TOOLS)/transformers/installed
endif
$(TOOLS)/transformers/installed: CONDA_PACKAGES := pytorch-cpu transformers
$(TOOLS)/transformers/installed: OVERRIDE := TRANSFORMERS_PYTHON=/path/to/python

.PHONY: test-pretrained
test-pretrained: $(TRANSFORMERS_INSTALLED)
	$(call install_and_build)
	for model in $(PRETRAINED_MODELS); do \
	  $(TRANSFORMERS_PYTHON) spec/models/pretrained/reference.py $$model $(BUILD)/reference.safetensors && \
	  $(BINARY) spec/models/pretrained/compare.lua --model $$model --reference $(BUILD)/reference.safetensors $(ARGS) || exit; \
	done
