# make test-onnx    runs ONNX's node tests and exported models through the importer, and our exports through ONNX Runtime
# make bench-onnx   times imported models beside the same ones written from nn layers
#
# Python writes the cases once, into the build folder. It downloads one model of 90 MB.

ONNX_CASES := $(BUILD)/onnx
.PHONY: test-onnx bench-onnx

$(ONNX_CASES)/nodes/written: spec/onnx/node_cases.py
$(ONNX_CASES)/models/written: spec/onnx/models.py
$(ONNX_CASES)/nodes/written $(ONNX_CASES)/models/written: $(ONNX_INSTALLED)
	rm -rf $(@D)
	mkdir -p $(@D)
	$(ONNX_PYTHON) $(filter %.py,$^) $(@D) > $(@D).log 2>&1 || { cat $(@D).log; exit 1; }
	touch $@

test-onnx: $(ONNX_CASES)/nodes/written $(ONNX_CASES)/models/written
	$(call install_and_build,test)
	$(BINARY) spec/onnx/nodes.lua --folder $(ONNX_CASES)/nodes $(ARGS)
	$(BINARY) spec/onnx/models.lua --folder $(ONNX_CASES)/models $(filter-out --manual --captured,$(ARGS))
	rm -rf $(ONNX_CASES)/exports
	mkdir -p $(ONNX_CASES)/exports
	$(BINARY) spec/onnx/exports.lua $(ONNX_CASES)/exports
	$(ONNX_PYTHON) spec/onnx/exports.py $(ONNX_CASES)/exports

bench-onnx: $(ONNX_CASES)/models/written
	$(call install_and_build)
	$(BINARY) bench/onnx.lua --folder $(ONNX_CASES)/models $(ARGS)
