// volk, compiled from the system's copy, finds the Vulkan loader at run time.
#include <volk.c> // NOLINT(bugprone-suspicious-include)
