return require "bench.product"(1024, "f32")
