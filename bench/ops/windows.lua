-- Convolutions, pools and other ops on images, by their shapes. ../rows.lua says what a row holds.
local rows = require "bench.rows"

local subject, cross = {}, rows.cross

cross(subject, {
  { "3 by 3", { 8, 32, 14, 14 }, { 32, 32, 3, 3 } },
  { "1 by 1", { 8, 64, 14, 14 }, { 64, 64, 1, 1 } },
  { "from 3 channels", { 8, 3, 32, 32 }, { 16, 3, 5, 5 } },
  { "a small board", { 64, 32, 3, 3 }, { 32, 32, 3, 3 } },
}, { { "conv2d", "x:conv2d(y, { padding = 'same' })", "F.conv2d(x, y, padding='same')" } })
cross(subject, { { "depthwise", { 8, 32, 22, 22 }, { 32, 1, 3, 3 } } }, {
  { "conv2d", "x:conv2d(y, { padding = 1, groups = 32 })", "F.conv2d(x, y, padding=1, groups=32)" },
})
cross(subject, { { "with a stride", { 8, 16, 16, 16 }, { 16, 16, 4, 4 } } }, {
  { "conv2d", "x:conv2d(y, { stride = 2 })", "F.conv2d(x, y, stride=2)" },
  { "convTranspose2d", "x:convTranspose2d(y, { stride = 2 })", "F.conv_transpose2d(x, y, stride=2)" },
})

local function channels(input) return { { input[2] } } end
cross(subject, { { "large planes", { 4, 8, 64, 64 } }, { "small planes", { 32, 64, 8, 8 } } }, {
  { "maxPool2d", "x:maxPool2d(2).out", "F.max_pool2d(x, 2)" },
  { "avgPool2d", "x:avgPool2d(3, 2, 1)", "F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)" },
  { "upsample", "x:upsample(2)", "F.interpolate(x, scale_factor=2)" },
  { "unfold", "x:unfold({ 3, 3 }, 2)", "F.unfold(x, 3, stride=2)" },
  {
    "batchNorm2d", "x:batchNorm2d(y, y, { training = true }).out", "F.batch_norm(x, None, None, y, y, True)",
    inputs = channels,
  },
})
cross(subject, { { "", { 8, 72, 196 } } }, {
  { "fold", "x:fold({ 16, 16 }, { 3, 3 })", "F.fold(x, (16, 16), 3)" },
  { "channelNorm", "x:channelNorm(nil, nil, 8, 72, 196)", "F.layer_norm(x.mT, (72,)).mT.contiguous()" },
})

return subject
