require("oa").setMatmulPrecision "f16"

return dofile "bench/workloads/gpu-gpt.lua"
