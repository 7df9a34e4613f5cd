# make install       installs the binary, the libraries, the module for a stock lua5.4, the headers and oa-lua.pc
# make uninstall     removes them
# make test-install  installs into a temporary folder, and trains a model from there in every way

VERSION := $(shell sed -n 's/^local VERSION = "oa-lua \([0-9.]*\).*/\1/p' src/cli/oa/binary/main.lua)

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
MODULEDIR ?= $(LIBDIR)/lua/5.4
# Only an installation into the running system refreshes the loader's cache.
LDCONFIG ?= $(if $(DESTDIR)$(filter-out 0,$(shell id -u)),true,ldconfig)

HEADERS := $(wildcard src/include/oa/*.h)
SHARED_NAME := $(notdir $(SHARED_LIBRARY))

define PKG_CONFIG_FILE
prefix=$(PREFIX)
libdir=$(patsubst $(PREFIX)/%,$${prefix}/%,$(LIBDIR))
includedir=$(patsubst $(PREFIX)/%,$${prefix}/%,$(INCLUDEDIR))

Name: oa-lua
Description: Trains and runs neural networks, from C or from Lua
Version: $(VERSION)
Requires: lua5.4
Cflags: -I$${includedir}
Libs: -L$${libdir} -loa-lua
Libs.private: $(HELPER_LINK) $(SYSTEM_LINK)
endef

.PHONY: install install-module uninstall test-install

# The shared library is also the module.
install: export PKG_CONFIG_FILE := $(PKG_CONFIG_FILE)
install: $(BINARY) libraries
	echo "  INSTALL $(DESTDIR)$(PREFIX)"
	install -D -t '$(DESTDIR)$(BINDIR)' $(BINARY)
	install -D -m 644 -t '$(DESTDIR)$(INCLUDEDIR)/oa' $(HEADERS)
	install -D -m 644 -t '$(DESTDIR)$(LIBDIR)' $(STATIC_LIBRARY) $(SHARED_LIBRARY) $(wildcard $(MPI_LIBRARY))
	ln -sf $(SHARED_NAME) '$(DESTDIR)$(LIBDIR)/liboa-lua.so'
	install -d '$(DESTDIR)$(MODULEDIR)'
	ln -sfr '$(DESTDIR)$(LIBDIR)/$(SHARED_NAME)' '$(DESTDIR)$(MODULEDIR)/oa.so'
	echo "$$PKG_CONFIG_FILE" | install -D -m 644 /dev/stdin '$(DESTDIR)$(LIBDIR)/pkgconfig/oa-lua.pc'
	$(LDCONFIG)

# The module alone, for LuaRocks.
install-module: $(SHARED_LIBRARY)
	install -D -m 644 $< '$(DESTDIR)$(MODULEDIR)/oa.so'

uninstall: LIBRARY_NAMES = liboa-lua.so $(notdir $(STATIC_LIBRARY) $(SHARED_LIBRARY) $(MPI_LIBRARY))
uninstall:
	rm -f '$(DESTDIR)$(BINDIR)/oa-lua' '$(DESTDIR)$(MODULEDIR)/oa.so' '$(DESTDIR)$(LIBDIR)/pkgconfig/oa-lua.pc' \
	  $(foreach name,$(LIBRARY_NAMES),'$(DESTDIR)$(LIBDIR)/$(name)') \
	  $(foreach name,$(notdir $(HEADERS)),'$(DESTDIR)$(INCLUDEDIR)/oa/$(name)')
	$(LDCONFIG)

test-install:
	$(call install_and_build,install-test)
	+MAKE='$(MAKE)' CC='$(CC)' CFLAGS='$(CFLAGS)' spec/lua/host/installed.sh
