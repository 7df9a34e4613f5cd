# Builds the reference pages into the binary, as the module oa.binary.pages, for `help` and `--annotations` to quote.

MANUAL_PAGES := $(filter-out docs/guide/tutorial.md docs/guide/from-pytorch.md,$(call find,docs,*.md))

$(BUILD)/manual/pages.lua: $(MANUAL_PAGES)
	mkdir -p $(@D)
	{ echo 'return {'; \
	  for page in $^; do echo "{ path = '$$page', text = [========["; cat $$page; echo ']========] },'; done; \
	  echo '}'; } > $@

$(BUILD)/embedded/oa_binary_sources.c: TREES += $(BUILD)/manual=oa.binary
$(BUILD)/embedded/oa_binary_sources.c: $(BUILD)/manual/pages.lua

.PHONY: lint-annotations
lint-types: lint-annotations
lint-annotations: $(BINARY) $(LUA_LS_INSTALLED)
	echo "  CHECK --annotations"
	src/tools/checks/check_annotations.sh $(BINARY) $(LUA_LS) spec/fixtures/editor_script.lua
