return require "bench.product"(4096, "f16")
