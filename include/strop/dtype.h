/* The element types of strop.h and plugin.h. */

#ifndef STROP_DTYPE_H
#define STROP_DTYPE_H

/* They are numbered as in ONNX's TensorProto.DataType, and the numbers without a name here are valid too. Types under
 * 8 bits take a byte each, in its low bits. */
enum {
  STROP_UNDEFINED = 0,
  STROP_FLOAT32 = 1,
  STROP_UINT8 = 2,
  STROP_INT8 = 3,
  STROP_UINT16 = 4,
  STROP_INT16 = 5,
  STROP_INT32 = 6,
  STROP_INT64 = 7,
  STROP_STRING = 8,
  STROP_BOOL = 9,
  STROP_FLOAT16 = 10,
  STROP_FLOAT64 = 11,
  STROP_UINT32 = 12,
  STROP_UINT64 = 13,
  STROP_BFLOAT16 = 16
};

/* A rank or a size that is not known yet. */
enum { STROP_UNKNOWN = -1 };

#endif
