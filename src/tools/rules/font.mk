# The TrueType font that is built in for the text of PNG plots (src/formats/drawing/font.c), as the numbers of its gzip.

export PLOT_FONT ?= /usr/share/fonts/truetype/ttf-bitstream-vera/Vera.ttf
FONT_USERS := $(BUILD)/objects/formats/drawing/font.o $(BUILD)/lint/src/formats/drawing/font.c.tidy
$(FONT_USERS): $(BUILD)/embedded/font.inc
$(FONT_USERS): private COMMON_FLAGS += -I$(BUILD)/embedded -DOA_FONT='"$(PLOT_FONT)"'

# Rewritten only when it differs, as it does for another font, however old that file is.
$(BUILD)/embedded/font.inc: $(BUILD)/settings FORCE
	mkdir -p $(@D)
	gzip -9n < "$$PLOT_FONT" | od -An -v -tu1 | sed 's/[0-9][0-9]*/&,/g' > $@.new
	if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi
