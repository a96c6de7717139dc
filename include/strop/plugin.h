/* Strop's interface for back ends and custom operators, in C99. A plug-in is a shared library that defines
 * strop_plugin_entry and links to nothing of Strop's. docs/plugins.md describes it.
 *
 * What Strop passes to a call is valid until that call returns. No call may throw. */

#ifndef STROP_PLUGIN_H
#define STROP_PLUGIN_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size) */

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "dtype.h"

#ifdef __cplusplus
extern "C" {
#endif

/* It rises with any change to the structures below. */
#define STROP_PLUGIN_VERSION 1

enum { STROP_MAX_RANK = 16 };

typedef struct strop_tensor {
  /* STROP_UNDEFINED for an operand that was left out. */
  int32_t dtype;
  /* The rank and any size may be STROP_UNKNOWN in `claim`, and a size in `infer`. */
  int32_t rank;
  int64_t shape[STROP_MAX_RANK];
  /* Dense, row-major and aligned for its type. Outside `compute`, only a constant has it. Never write to an input. */
  void* data;
} strop_tensor;

typedef struct strop_value {
  /* The same wherever one call sees this value. STROP_UNKNOWN for an operand that was left out. */
  int64_t id;
  strop_tensor tensor;
} strop_value;

/* A number is a list of one. The fields of the other kinds are null. */
typedef struct strop_attribute {
  const char* name;
  size_t count;
  const int64_t* ints;
  const float* floats;
  const char* const* texts;
  const strop_tensor* tensor;
} strop_attribute;

typedef struct strop_node {
  const char* name;
  /* Empty for ONNX's own operators. */
  const char* domain;
  const char* op_type;
  int32_t opset;
  size_t attribute_count;
  const strop_attribute* attributes;
  size_t input_count;
  const strop_value* inputs;
  size_t output_count;
  const strop_value* outputs;
} strop_node;

/* Claimed nodes in topological order, with every size known. */
typedef struct strop_region {
  size_t node_count;
  const strop_node* nodes;
  /* In the order in which `submit` gets them. Constants are not among them. */
  size_t input_count;
  const strop_value* inputs;
  size_t output_count;
  const strop_value* outputs;
} strop_region;

/* A call that returns int gives 0 on success. Otherwise it leaves the reason here, for the user to read. */
typedef struct strop_error {
  char message[512];
} strop_error;

typedef struct strop_device_options {
  /* The N of `--device NAME:N`, or 0. */
  int32_t index;
  int32_t threads;
  /* Such as "f32". Refuse one that the device does not have. */
  const char* precision;
} strop_device_options;

/* Strop never makes two calls on one device at once, though they may come from different threads. */
typedef struct strop_backend {
  /* What `--device` takes. */
  const char* name;

  /* Once for each session. `close` comes after every program and buffer has been released. */
  int (*open)(const strop_device_options* options, void** device, strop_error* error);
  void (*close)(void* device);

  /* Succeeds if the device takes the node. Otherwise the node falls back, and the placement report gives the reason. */
  int (*claim)(void* device, const strop_node* node, strop_error* error);

  /* Once for each set of input shapes. The program must copy the constants that it needs. */
  int (*compile)(void* device, const strop_region* region, void** program, strop_error* error);
  void (*release)(void* device, void* program);

  /* Starts a run. The buffers stay valid until `wait`, which Strop calls once after each `submit` that succeeds. */
  int (*submit)(void* device, void* program, void* const* inputs, void* const* outputs, strop_error* error);
  /* May be null if `submit` finishes the run itself. */
  int (*wait)(void* device, void* program, strop_error* error);

  /* Either all four or none. With them, `submit` gets the device's own buffers, and Strop copies dense tensors in and
   * out. Without them, it gets the addresses of the tensors' elements. */
  int (*allocate)(void* device, const strop_tensor* tensor, size_t bytes, void** buffer, strop_error* error);
  void (*deallocate)(void* device, void* buffer);
  int (*upload)(void* device, void* buffer, const void* from, size_t bytes, strop_error* error);
  int (*download)(void* device, void* buffer, void* to, size_t bytes, strop_error* error);
} strop_backend;

/* A pure function of its inputs and attributes. Any number of threads may call it at once. */
typedef struct strop_operator {
  const char* domain;
  const char* op_type;
  /* Checks the inputs, and sets the type, rank and shape of each of the node's outputs. It is called as a model loads,
   * when sizes may be unknown, and again with every size before `compute`. */
  int (*infer)(const strop_node* node, strop_tensor* outputs, strop_error* error);
  /* Fills the `data` of the node's outputs. */
  int (*compute)(const strop_node* node, strop_error* error);
} strop_operator;

typedef struct strop_plugin {
  /* STROP_PLUGIN_VERSION. It comes first in every version. */
  uint32_t version;
  size_t backend_count;
  const strop_backend* backends;
  size_t operator_count;
  const strop_operator* operators;
} strop_plugin;

/* The plug-in defines this. It gets the newest version that Strop knows, and returns a table that lives as long as the
 * process, or null with the reason. */
__attribute__((visibility("default"))) const strop_plugin* strop_plugin_entry(uint32_t version, strop_error* error);

/* Returns 1, so that a call can end with `return strop_fail(error, "why")`. */
static inline int strop_fail(strop_error* error, const char* message) {
  error->message[0] = 0;
  strncat(error->message, message, sizeof error->message - 1);
  return 1;
}

/* Null if the node lacks it. */
static inline const strop_attribute* strop_find_attribute(const strop_node* node, const char* name) {
  for (size_t i = 0; i < node->attribute_count; ++i) {
    if (strcmp(node->attributes[i].name, name) == 0) return &node->attributes[i];
  }
  return NULL;
}

/* Every size must be known. */
static inline int64_t strop_element_count(const strop_tensor* tensor) {
  int64_t count = 1;
  for (int32_t i = 0; i < tensor->rank; ++i) count *= tensor->shape[i];
  return count;
}

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */

#endif
