return require "bench.product"(4096, "f32")
