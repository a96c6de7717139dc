/* Usage: run_model MODEL. Lists a model's inputs, runs it on zeros, and prints the start of each output. */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strop/strop.h>

static void check(strop_status* status) {
  if (status == NULL) return;
  fprintf(stderr, "error: %s\n", strop_status_message(status));
  strop_status_free(status);
  exit(1);
}

static void* allocate(size_t count, size_t size) {
  void* memory = calloc(count + 1, size);
  if (memory == NULL) abort();
  return memory;
}

/* Free dimensions get the size 1. */
static strop_array zeros_for(const strop_port* port) {
  const int32_t rank = port->rank == STROP_UNKNOWN ? 0 : port->rank;
  int64_t* shape = allocate((size_t)rank, sizeof *shape);
  size_t bytes = strop_dtype_size(port->dtype);
  printf("input %s: %s", port->name, strop_dtype_name(port->dtype));
  for (int32_t axis = 0; axis < rank; ++axis) {
    shape[axis] = port->shape[axis] == STROP_UNKNOWN ? 1 : port->shape[axis];
    bytes *= (size_t)shape[axis];
    printf(" %s%s%" PRId64, port->dim_names[axis], *port->dim_names[axis] ? "=" : "", shape[axis]);
  }
  printf("\n");
  return (strop_array){port->name, port->dtype, rank, shape, allocate(bytes, 1), bytes};
}

static void print(const strop_array* output) {
  printf("output %s: %s", output->name, strop_dtype_name(output->dtype));
  if (output->dtype == STROP_FLOAT32) {
    const float* values = output->data;
    for (size_t i = 0; i < 4 && i < output->byte_size / sizeof *values; ++i) printf(" %g", values[i]);
  }
  printf("\n");
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: run_model MODEL\n");
    return 2;
  }
  const strop_session_options options = {.struct_size = sizeof options, .threads = 2};
  strop_session* session;
  check(strop_session_open(argv[1], &options, &session));

  strop_array* inputs = allocate(strop_session_input_count(session), sizeof *inputs);
  size_t count = 0;
  for (size_t i = 0; i < strop_session_input_count(session); ++i) {
    const strop_port* port = strop_session_input(session, i);
    if (port->required) inputs[count++] = zeros_for(port);
  }

  strop_outputs* outputs;
  check(strop_session_run(session, inputs, count, &outputs));
  for (size_t i = 0; i < strop_outputs_count(outputs); ++i) print(strop_outputs_at(outputs, i));

  strop_outputs_free(outputs);
  for (size_t i = 0; i < count; ++i) {
    free((void*)inputs[i].shape);
    free((void*)inputs[i].data);
  }
  free(inputs);
  strop_session_free(session);
  return 0;
}
