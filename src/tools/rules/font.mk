# The TrueType font that is built in for the text of PNG plots (src/formats/drawing/font.c).

export PLOT_FONT ?= /usr/share/fonts/truetype/ttf-bitstream-vera/Vera.ttf
%/drawing/font.o %/drawing/font.c.tidy: private COMMON_FLAGS += -DOA_FONT='"$(PLOT_FONT)"'
