// ONNX files, as the tables of formats/onnx/protobuf.h. What the graph means is left to src/lua/oa/onnx/.
#ifndef OA_ONNX_H
#define OA_ONNX_H

#include "core/value.h"
#include "formats/sink.h"
#include "formats/source.h"

// A ModelProto. Each of its tensors is {name, dims, data_type, raw_data}, however the file stores the elements. There
// `raw_data` is a CPU matrix, which is [1] for a scalar, and is missing if no dtype of ours is that `data_type`.
oa_value oa_read_onnx(oa_context *ctx, const oa_source *source);
void oa_write_onnx(oa_context *ctx, oa_sink *sink, oa_value model);

#endif
