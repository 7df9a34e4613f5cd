-- einsum, distances, resizing and oa.linalg. ../rows.lua says what a row holds.
local oa = require "oa"

local linalg = oa.linalg

local function einsum(name, equation, ...)
  return {
    name = "einsum, " .. name,
    inputs = { ... },
    lua = function(...) return oa.einsum(equation, ...) end,
    python = ("lambda *operands: torch.einsum('%s', *operands)"):format(equation),
  }
end

local function cdist(p, a, b)
  return {
    name = ("cdist, p = %s, %d wide"):format(p, a[#a]),
    inputs = { a, b },
    lua = function(x, y) return oa.cdist(x, y, p) end,
    python = ("lambda a, b: torch.cdist(a, b, %s)"):format(p),
  }
end

local function interpolate(mode, shape, scale, antialias)
  return {
    name = ("interpolate, %s%s"):format(mode, antialias and ", antialias" or ""),
    inputs = { shape },
    lua = function(x) return x:interpolate { scale = scale, mode = mode, antialias = antialias } end,
    python = ("lambda x: F.interpolate(x, scale_factor=%s, mode='%s', antialias=%s)")
      :format(scale, mode, antialias and "True" or "False"),
  }
end

local function gridSample(images, channels, side)
  local function warp() -- a turn by a small angle, with some noise
    local line = oa.linspace(-1, 1, side)
    local x, y = line:reshape { 1, side }, line:reshape { side, 1 }
    return (oa.stack({ x + y * 0.2, y - x * 0.2 }, 2) + oa.randN { images, side, side, 2 } * 0.02):requiresGrad(true)
  end
  return {
    name = ("gridSample, %d channels"):format(channels),
    inputs = { { images, channels, side, side }, warp },
    lua = oa.gridSample,
    python = "lambda x, grid: F.grid_sample(x, grid, align_corners=False)",
  }
end

-- Positive definite, with eigenvalues around 1.
local function definite(batch, side, tracked)
  return function()
    local x = oa.randN { batch, side, 4 * side }
    return (x:bmmNt(x) / (4 * side)):requiresGrad(tracked)
  end
end

local function square(name, batch, side, ...)
  return {
    name = ("linalg.%s, %d of %d"):format(name, batch, side),
    inputs = { definite(batch, side, true), ... },
    lua = linalg[name],
    python = "torch.linalg." .. name,
  }
end

-- Both sides compute all factors, and one that has no choice of sign is compared.
local function factor(name, field, ...)
  return {
    name = "linalg." .. name,
    inputs = { ... },
    lua = function(...) return linalg[name](...)[field] end,
    python = ("lambda *operands: torch.linalg.%s(*operands).%s"):format(name, field),
  }
end

---@type bench.Row[]
return {
  einsum("batch", "bij,bjk->bik", { 32, 64, 128 }, { 32, 128, 64 }),
  einsum("scores", "bqhd,bkhd->bhqk", { 8, 128, 4, 32 }, { 8, 128, 4, 32 }),
  einsum("bilinear", "bi,oij,bj->bo", { 128, 64 }, { 32, 64, 64 }, { 128, 64 }),
  einsum("rows", "bi,bi->b", { 1024, 256 }, { 1024, 256 }),
  cdist(2, { 512, 128 }, { 256, 128 }),
  cdist(2, { 4, 512, 3 }, { 4, 512, 3 }),
  cdist(1, { 256, 64 }, { 256, 64 }),
  cdist(3, { 64, 64 }, { 64, 64 }),
  interpolate("nearest", { 16, 32, 16, 16 }, 2),
  interpolate("linear", { 16, 32, 256 }, 1.5),
  interpolate("bilinear", { 16, 32, 16, 16 }, 2),
  interpolate("bicubic", { 4, 3, 64, 64 }, 1.5),
  interpolate("area", { 4, 3, 128, 128 }, 0.4),
  interpolate("bilinear", { 4, 3, 128, 128 }, 0.4, true),
  gridSample(8, 3, 64),
  gridSample(4, 32, 32),
  square("solve", 1, 256, { 1, 256, 16 }),
  square("solve", 256, 8, { 256, 8, 1 }),
  square("inv", 1, 256),
  square("inv", 1024, 4),
  square("det", 16, 32),
  square("cholesky", 1, 256),
  square("cholesky", 256, 8),
  factor("lstsq", "solution", { 1024, 64, constant = true }, { 1024, 4, constant = true }),
  factor("qr", "Q", { 512, 128, constant = true }),
  factor("svd", "S", { 256, 128, constant = true }),
  factor("eigh", "eigenvalues", definite(1, 128, false)),
}
