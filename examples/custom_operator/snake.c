/* An example custom operator, com.example.Snake: y = x + sin(alpha * x)^2 / alpha, the activation of many vocoders. */

#include <math.h>
#include <strop/plugin.h>

static float alpha_of(const strop_node* node) {
  const strop_attribute* alpha = strop_find_attribute(node, "alpha");
  if (!alpha) return 1;
  return alpha->floats && alpha->count == 1 ? alpha->floats[0] : 0;
}

static int infer(const strop_node* node, strop_tensor* outputs, strop_error* error) {
  if (node->input_count != 1 || node->output_count != 1) return strop_fail(error, "it has one input and one output");
  if (node->inputs[0].tensor.dtype != STROP_FLOAT32) return strop_fail(error, "its input must be float32");
  if (alpha_of(node) == 0) return strop_fail(error, "alpha must be a float other than 0");
  outputs[0] = node->inputs[0].tensor;
  return 0;
}

static int compute(const strop_node* node, strop_error* error) {
  (void)error;
  const float* x = node->inputs[0].tensor.data;
  float* y = node->outputs[0].tensor.data;
  const float alpha = alpha_of(node);
  const int64_t count = strop_element_count(&node->inputs[0].tensor);
  for (int64_t i = 0; i < count; ++i) {
    const float wave = sinf(alpha * x[i]);
    y[i] = x[i] + wave * wave / alpha;
  }
  return 0;
}

const strop_plugin* strop_plugin_entry(uint32_t version, strop_error* error) {
  static const strop_operator snake = {"com.example", "Snake", infer, compute};
  static const strop_plugin plugin = {.version = STROP_PLUGIN_VERSION, .operator_count = 1, .operators = &snake};
  (void)version;
  (void)error;
  return &plugin;
}
