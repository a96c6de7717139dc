/* Strop's C interface, in C99. docs/api.md describes it.
 *
 * A call that can fail returns a `strop_status*`, which is null on success. No call throws, and none keeps a pointer
 * that it was given unless its comment says so. Any thread may make any call, and any number of them may use one
 * session at once. */

#ifndef STROP_STROP_H
#define STROP_STROP_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size) */

#include <stddef.h>
#include <stdint.h>

#include "dtype.h"

#define STROP_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

typedef struct strop_status strop_status;

enum {
  STROP_OK = 0,
  /* The answers of a rewritten model differ from the original's. */
  STROP_CHECK_FAILED = 1,
  /* A fault in an argument, a file, a model or an input. */
  STROP_BAD_INPUT = 2,
  /* A check could not tell. */
  STROP_INCONCLUSIVE = 3,
  STROP_CANCELLED = 4,
  STROP_OUT_OF_MEMORY = 5,
  /* The system refused something, or Strop has a fault. */
  STROP_INTERNAL = 6
};

/* These three accept null, which is success. The message lives as long as the status. */
STROP_API int32_t strop_status_code(const strop_status* status);
STROP_API const char* strop_status_message(const strop_status* status);
STROP_API void strop_status_free(strop_status* status);

/* ---- The library ---- */

/* Such as "0.1.0". */
STROP_API const char* strop_version(void);
/* Takes "error", "warning", "info" or "debug". Messages go to standard error. */
STROP_API strop_status* strop_set_log_level(const char* level);
/* Adds the back ends and operators of a plug-in to this process, for good. */
STROP_API strop_status* strop_load_plugin(const char* path);

/* ---- Arrays ---- */

/* What an array holds if it is not a tensor. */
enum { STROP_SEQUENCE = -2, STROP_MAP = -3 };

/* Such as "float32". Null for a number that is no type. */
STROP_API const char* strop_dtype_name(int32_t dtype);
/* The bytes of one element in a `strop_array`. 0 for a number that is no type. */
STROP_API size_t strop_dtype_size(int32_t dtype);

/* Any bytes. They need not end with a zero. */
typedef struct strop_string {
  const char* data;
  size_t size;
} strop_string;

/* An input or an output. Its layout will not change.
 *
 * The elements of STROP_STRING are `strop_string`s. STROP_SEQUENCE is a vector of `strop_array`s, and STROP_MAP a
 * vector of two: the keys and the values. STROP_UNDEFINED is an input that is left out, or an empty optional. */
typedef struct strop_array {
  /* For an input, null takes the model's input at the same position. */
  const char* name;
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
  /* Dense and row-major, and on the host unless `strop_run_options` says otherwise. Numbers that are aligned for their
   * type are read in place. */
  const void* data;
  /* It must be the number of elements times `strop_dtype_size`. */
  size_t byte_size;
} strop_array;

/* In place of a GPU's ordinal. */
enum { STROP_HOST = -1 };

/* The results of one run. They share memory with nothing, and may outlive the session. */
typedef struct strop_outputs strop_outputs;

STROP_API size_t strop_outputs_count(const strop_outputs* outputs);
/* These two return null if there is no such output. The array lives as long as `outputs`. */
STROP_API const strop_array* strop_outputs_at(const strop_outputs* outputs, size_t index);
STROP_API const strop_array* strop_outputs_find(const strop_outputs* outputs, const char* name);
/* The ordinal of the GPU that the `data` of an output is on, or STROP_HOST. */
STROP_API int32_t strop_outputs_device(const strop_outputs* outputs, size_t index);
STROP_API void strop_outputs_free(strop_outputs* outputs);

/* ---- Sessions ---- */

/* A model that is ready to run. It owns its weights. */
typedef struct strop_session strop_session;

/* The shapes that one input may take. Each has `rank` sizes, and `opt` is the one that kernels are tuned for. Its
 * layout will not change. */
typedef struct strop_shape_range {
  const char* input;
  int32_t rank;
  const int64_t* min;
  const int64_t* opt;
  const int64_t* max;
} strop_shape_range;

/* Start from `{sizeof(strop_session_options)}`: zero or null is the default of every other field. Later versions add
 * fields only at the end, and `struct_size` tells the library which ones the caller knows. */
typedef struct strop_session_options {
  size_t struct_size;
  /* "cpu", "cuda", "cuda:1" and so on. Default: "cpu". */
  const char* device;
  /* "f32", "i16" or "bf16" on the CPU, and "f32", "tf32", "f16" or "bf16" on a GPU. Default: "f32". */
  const char* precision;
  /* The file that `strop tune` wrote with the model. `device`, `precision` and `threads` override it. */
  const char* recipe;
  /* A folder that keeps packed weights, or a GPU's kernels, from one load to the next. */
  const char* cache;
  /* Default: every core that the process may use. */
  int32_t threads;
  /* How many asynchronous runs go on at once. Default: as many as keep no more threads busy than there are cores. */
  int32_t runners;
  /* Runs the graph as it was written. */
  int32_t no_simplify;
  /* Makes it an error if `device` cannot run the whole model. */
  int32_t no_fallback;
  /* The most bytes that the session may hold on a GPU. Default: no limit. */
  size_t max_device_memory;
  /* Shapes that are prepared for as the model loads. */
  const strop_shape_range* shape_ranges;
  size_t shape_range_count;
} strop_session_options;

/* `options` may be null. On failure, `*session` is null. */
STROP_API strop_status* strop_session_open(const char* path, const strop_session_options* options,
                                           strop_session** session);
/* The same from the bytes of a model that has no external data. */
STROP_API strop_status* strop_session_open_bytes(const void* bytes, size_t size, const strop_session_options* options,
                                                 strop_session** session);
/* Waits for its asynchronous runs, so their callbacks must not call this. No other call on it may be under way. */
STROP_API void strop_session_free(strop_session* session);

/* An input or an output as the model declares it. It lives as long as the session. Later versions may add fields. */
typedef struct strop_port {
  const char* name;
  int32_t dtype;
  /* It and any size may be STROP_UNKNOWN. */
  int32_t rank;
  const int64_t* shape;
  /* For each axis, a name such as "batch", or "". */
  const char* const* dim_names;
  /* 0 for an input that may be left out. */
  int32_t required;
} strop_port;

STROP_API size_t strop_session_input_count(const strop_session* session);
STROP_API size_t strop_session_output_count(const strop_session* session);
/* These two return null past the end. */
STROP_API const strop_port* strop_session_input(const strop_session* session, size_t index);
STROP_API const strop_port* strop_session_output(const strop_session* session, size_t index);
STROP_API int32_t strop_session_threads(const strop_session* session);

/* On failure, `*outputs` is null. */
STROP_API strop_status* strop_session_run(const strop_session* session, const strop_array* inputs, size_t count,
                                          strop_outputs** outputs);

/* How a run meets the caller's work on a GPU. Start from `{sizeof(strop_run_options)}`. */
typedef struct strop_run_options {
  size_t struct_size;
  /* The `cudaStream_t` to work on; the default one is `cudaStreamLegacy`. The call may return before the stream has
   * read the inputs on the GPU and written the outputs there, and the stream must outlive those outputs.
   * Default: the run follows the default stream's work on its inputs, and has finished when the call returns. */
  void* stream;
  /* For each input that is given, the ordinal of the GPU that its `data` is on, or STROP_HOST. Default: the host. */
  const int32_t* input_devices;
  /* Leaves the numeric outputs on the session's GPU. They are freed after the work that is then on `stream`, or without
   * one on the default stream. */
  int32_t outputs_on_device;
  /* Must be 0. */
  int32_t reserved;
} strop_run_options;

/* `strop_session_run` with options, which may be null. */
STROP_API strop_status* strop_session_run_with(const strop_session* session, const strop_array* inputs, size_t count,
                                               const strop_run_options* options, strop_outputs** outputs);

/* Bytes on a GPU. Its layout will not change. */
typedef struct strop_device_memory {
  size_t weights;
  size_t arenas;
  /* All that the session holds now, its outputs included, and the most that it has held. */
  size_t held;
  size_t peak;
} strop_device_memory;

/* All zeros on the CPU. */
STROP_API strop_status* strop_session_device_memory(const strop_session* session, strop_device_memory* memory);

/* Gets either outputs or a status, and must free it. It runs on a thread of the session's, and may start other runs
 * but not wait for them. */
typedef void (*strop_callback)(void* context, strop_outputs* outputs, strop_status* status);

/* Queues a run. If this succeeds, `done` is called exactly once, and until then the `data` of numeric inputs must stay
 * as it is. Runs start in the order in which they were queued. */
STROP_API strop_status* strop_session_run_async(const strop_session* session, const strop_array* inputs, size_t count,
                                                strop_callback done, void* context);
/* Ends the asynchronous runs that are queued or under way with STROP_CANCELLED. Later ones are unaffected. */
STROP_API void strop_session_cancel(const strop_session* session);

/* ---- The optimiser ---- */

/* As for `strop_session_options`, start from `{sizeof(strop_optimize_options)}`. */
typedef struct strop_optimize_options {
  size_t struct_size;
  /* "none", "basic", "extended" or "all". Default: "all". */
  const char* level;
  /* A target's name or file, to fit the model to. */
  const char* target;
  /* Lists that end with a null, of texts such as "input:1x3x224x224", "batch=8" and a rule's name. */
  const char* const* shapes;
  const char* const* dims;
  const char* const* skip;
  /* The error allowed, relative to an output's scale. Default: 1e-5. */
  double tolerance;
  /* Default: the model's own. */
  int32_t opset;
  /* For the check. Default: every core that the process may use. */
  int32_t threads;
  int32_t no_verify;
  /* Puts the weights in `OUTPUT.data`. */
  int32_t external_data;
} strop_optimize_options;

/* Does what `strop optimize INPUT OUTPUT` does. `options` and `report` may be null.
 *
 * If the answers changed, nothing is written and the status is STROP_CHECK_FAILED. The model is written, but the status
 * is STROP_CHECK_FAILED if the target still refuses it, and STROP_INCONCLUSIVE if the check could not tell. On success
 * and in these three cases, `*report` is the JSON of `--json`, for `strop_report_free`. Otherwise it is null. */
STROP_API strop_status* strop_optimize(const char* input, const char* output, const strop_optimize_options* options,
                                       char** report);
STROP_API void strop_report_free(char* report);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */

#endif
