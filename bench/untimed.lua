-- The public ops that have no row in bench/ops/, by the reason. Each name is a Lua pattern for a whole name.
return {
  ["a gradient, which the backward pass of its op's row runs"] = "%w+Bwd%w*",
  ["a view, which touches no element"] = "detach expand permute reshape squeeze unsqueeze unstack",
  ["no work that grows with a matrix"] = "empty scalar setRngSeed weightDtype",
  ["a copy between a matrix and Lua's memory"] = "copyToHost fromBytes fromInt32",
  ["the launches of another op, under another name or into a given matrix"] = [[
    %l+Scalar %l+ScalarInPlace scale scaleInPlace subInPlace mulInPlace divInPlace biasAdd castInto fill
    gatherLastDim conv1dGemm im2Col1d col2Im1d minPool2d dropoutMask philoxNormal philoxUniform
    randGlorotUniform randKaimingUniform randXavier flashAttentionCausal]],
  ["a few ops that have rows, one after the other"] = [[
    conv1dReluGemm channelNormRelu residualRmsNorm rmsNormGated softmaxScaledMasked heavyTailActivation
    categoricalAccuracyCount maskedCategoricalAccuracyCount topKMask compactRows scatterRows
    gruCellLinear gruCellPointwise rnnCellLinear rnnCellPointwise]],
  ["PyTorch has no such op"] = [[
    empyrealm%w+ mamba3%w+ moe%w+ grouped%w+ vq%w+ quantize dequantize rope sampleLogits threefry]],
}
