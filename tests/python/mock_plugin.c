/* A device with its own memory that runs Neg. STROP_MOCK, read at each call, names the call that fails. */

#include <stdlib.h>
#include <strop/plugin.h>

#ifndef VERSION
#define VERSION STROP_PLUGIN_VERSION
#endif
#ifndef NAME
#define NAME "mock"
#endif

typedef struct {
  int64_t count;
  float sign;
  float *input, *output;
} Program;

/* Devices, programs and buffers. */
int mock_live_objects;

static int fails(const char* call, strop_error* error) {
  const char* chosen = getenv("STROP_MOCK");
  return chosen && strcmp(chosen, call) == 0 && strop_fail(error, "the mock was told to fail");
}

static int make(const char* call, size_t bytes, void** made, strop_error* error) {
  if (fails(call, error)) return 1;
  *made = calloc(bytes + 1, 1);
  ++mock_live_objects;
  return 0;
}

static void drop(void* device, void* object) {
  free(object);
  --mock_live_objects;
}

static int open_device(const strop_device_options* options, void** device, strop_error* error) {
  return options->index > 1 ? strop_fail(error, "there are two") : make("open", 0, device, error);
}

static void close_device(void* device) { drop(NULL, device); }

static int claim(void* device, const strop_node* node, strop_error* error) {
  return strcmp(node->op_type, "Neg") != 0 && strop_fail(error, "it has only Neg");
}

static int compile(void* device, const strop_region* region, void** program, strop_error* error) {
  if (region->input_count != 1 || region->output_count != 1) return strop_fail(error, "it compiles only chains");
  if (make("compile", sizeof(Program), program, error)) return 1;
  *(Program*)*program = (Program){strop_element_count(&region->inputs[0].tensor), region->node_count % 2 ? -1 : 1};
  return 0;
}

static int submit(void* device, void* program, void* const* inputs, void* const* outputs, strop_error* error) {
  ((Program*)program)->input = inputs[0];
  ((Program*)program)->output = outputs[0];
  return fails("submit", error);
}

/* The work happens only here, so a missing wait shows. */
static int finish(void* device, void* program, strop_error* error) {
  const Program* run = program;
  for (int64_t i = 0; i < run->count; ++i) run->output[i] = run->sign * run->input[i];
  return fails("wait", error);
}

static int allocate(void* device, const strop_tensor* tensor, size_t bytes, void** buffer, strop_error* error) {
  return make("allocate", bytes, buffer, error);
}

static int upload(void* device, void* buffer, const void* from, size_t bytes, strop_error* error) {
  memcpy(buffer, from, bytes);
  return fails("upload", error);
}

static int download(void* device, void* buffer, void* to, size_t bytes, strop_error* error) {
  memcpy(to, buffer, bytes);
  return fails("download", error);
}

const strop_plugin* strop_plugin_entry(uint32_t version, strop_error* error) {
  static strop_backend backend = {NAME,   open_device, close_device, claim, compile, drop,
                                  submit, finish,      allocate,     drop,  upload,  download};
  static const strop_plugin plugin = {VERSION, 1, &backend};
#ifdef WITHOUT
  backend.WITHOUT = NULL;
#endif
  return fails("entry", error) ? NULL : &plugin;
}
