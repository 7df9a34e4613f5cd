# make game   builds build/pond, the SDL2 example, on the public headers and the static library alone

GAME := $(BUILD)/pond
GAME_SOURCES := $(wildcard examples/embed/game/*.c)
GAME_OBJECTS := $(GAME_SOURCES:examples/embed/%.c=$(BUILD)/%.o)
SDL_FLAGS = $(patsubst -I%,-isystem %,$(call pkg_config,--cflags sdl2))

.PHONY: game
game: $(GAME)

# SDL2_test has the only font that comes with SDL.
$(GAME): $(GAME_OBJECTS) $(STATIC_LIBRARY)
	echo "  LINK  $@"
	$(CC) $(CFLAGS) $^ $(HOST_LINK) -lSDL2_test $(call pkg_config,--libs sdl2) $(LDFLAGS) -o $@

$(BUILD)/game/%.o: examples/embed/game/%.c $(BUILD)/settings
	$(PACKAGES) check game
	$(call compile,-Isrc/include $(SDL_FLAGS))

$(GAME_SOURCES:%=$(BUILD)/lint/%.tidy): TIDY_FLAGS = $(SDL_FLAGS)

-include $(GAME_OBJECTS:.o=.d)
