# Tools that Debian does not package come from conda-forge, into a cache outside the build folder.
# Setting PYTHON or LUA_LS uses the caller's own instead. A rule that needs one depends on its ..._INSTALLED.

TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/oa-lua

ifndef PYTHON
  PYTHON := $(TOOLS)/pytorch/bin/python
  PYTHON_INSTALLED := $(TOOLS)/pytorch/installed
endif
$(TOOLS)/pytorch/installed: CONDA_PACKAGES := pytorch-cpu numpy safetensors packaging
$(TOOLS)/pytorch/installed: OVERRIDE := PYTHON=/path/to/python

ifndef LUA_LS
  LUA_LS := $(TOOLS)/lua-language-server/bin/lua-language-server
  LUA_LS_INSTALLED := $(TOOLS)/lua-language-server/installed
endif
$(TOOLS)/lua-language-server/installed: CONDA_PACKAGES := lua-language-server=3.17
$(TOOLS)/lua-language-server/installed: OVERRIDE := LUA_LS=/path/to/lua-language-server

$(TOOLS)/%/installed:
	command -v micromamba > /dev/null || { \
	  echo "This needs $(CONDA_PACKAGES) from conda-forge, and micromamba, which fetches it, is not installed."; \
	  echo "Install micromamba, or name your own copy with $(OVERRIDE)."; \
	  exit 1; \
	} >&2
	echo "Installing $(CONDA_PACKAGES) from conda-forge into $(@D)"
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix $(@D) --override-channels --channel conda-forge $(CONDA_PACKAGES)
	touch $@
