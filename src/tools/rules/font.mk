# The TrueType font that is built in for the text of PNG plots (src/formats/drawing/font.c), as a list of numbers.

export PLOT_FONT ?= /usr/share/fonts/truetype/ttf-bitstream-vera/Vera.ttf
FONT_USERS := $(BUILD)/objects/formats/drawing/font.o $(BUILD)/lint/src/formats/drawing/font.c.tidy
$(FONT_USERS): $(BUILD)/embedded/font.inc
$(FONT_USERS): private COMMON_FLAGS += -I$(BUILD)/embedded -DOA_FONT='"$(PLOT_FONT)"'

# Rewritten only when it differs, as it does for another font, however old that file is.
$(BUILD)/embedded/font.inc: $(BUILD)/settings FORCE
	mkdir -p $(@D)
	od -An -v -tu1 < "$$PLOT_FONT" | sed 's/[0-9][0-9]*/&,/g' > $@.new
	if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi
