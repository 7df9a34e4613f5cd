-- From a checkout: luarocks --lua-version=5.4 make. docs/internals/building.md lists the system packages that it needs.
rockspec_format = "3.0"
package = "oa-lua"
version = "scm-1"
source = { url = "git+file://." }
description = {
  summary = "Trains and runs neural networks, on the CPU and on Vulkan",
}
supported_platforms = { "linux" }
dependencies = { "lua ~> 5.4" }
build = {
  type = "make",
  build_target = "libraries",
  install_target = "install-module",
  install_variables = { MODULEDIR = "$(LIBDIR)" },
  copy_directories = { "docs" },
}
