// JSON text to and from values, by way of Jansson. What is made belongs to the current frame.
#ifndef OA_JSON_H
#define OA_JSON_H

#include "core/value.h"

enum { OA_JSON_DEPTH = 64 }; // the deepest nesting

// A compact string with sorted keys, so equal values give equal bytes. An empty table is written as an object.
oa_value oa_json_encode(oa_context *ctx, oa_value value);
// Arrays give a table's items, objects its fields and null nil. `subject` names the text in an error.
oa_value oa_json_decode(oa_context *ctx, const char *text, size_t length, const char *subject);
// The same with JavaScript's numbers: each is read as a double, so none is too long. A whole one up to 2^53 gives an
// integer.
oa_value oa_json_decode_doubles(oa_context *ctx, const char *text, size_t length, const char *subject);

#endif
