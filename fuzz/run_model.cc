// Loads and runs a model, and simplifies it for writing. Seeds hold their inputs as defaults, so those mutate too.

#include <algorithm>

#include "base/cancel.h"
#include "harness.h"
#include "mutate.h"
#include "rewrite/simplify.h"
#include "session/session.h"
#include "verify/inputs.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace strop::fuzz {
namespace {

/// Endless loops are valid models.
constexpr int64_t kDeadlineNs = 200'000'000;

void run(const Model& model, const SessionOptions& options) {
  const Session session(model.clone(), options);
  for (const Tensor& output : session.run(make_inputs(model, {.size_class = SizeClass::kSmallUneven}).tensors)) {
    output.clone();  // Reads every element.
  }
}

void simplify_and_write(Model model) {
  simplify(model);
  const std::string written = serialize_model(model);
  set_memory_limit(4 * kMemoryLimit);  // Room for the copy.
  require(try_parse(written).has_value(), "a simplified model can be read");
}

void attempt(const std::function<void()>& action) {
  const CancelScope scope([deadline = now_ns() + kDeadlineNs] { return now_ns() > deadline; });
  try {
    action();
  } catch (const Error&) {
  } catch (const Cancelled&) {
  }
}

/// Writes the model that `change` makes to `to`, and returns its size, or 0.
size_t store(Model& model, const std::function<void()>& change, uint8_t* to, size_t max_size) {
  try {
    change();
    const std::string bytes = serialize_model(model);
    return bytes.size() <= max_size ? std::ranges::copy(bytes, to).out - to : 0;
  } catch (const Error&) {
    return 0;
  }
}

}  // namespace
}  // namespace strop::fuzz

using namespace strop;
using namespace strop::fuzz;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::optional<Model> model = try_parse(begin_case(data, size));
  if (!model) return 0;
  attempt([&] { run(*model, {.threads = 1}); });
  attempt([&] { run(*model, {.threads = 1, .simplify = false}); });  // Defaults are not folded, and reach the kernels.
  attempt([&] { run(*model, {.threads = 1, .simplify = false, .reference_only = true}); });
  attempt([&] { simplify_and_write(model->clone()); });
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  const std::string bytes(begin_case(data, size));
  std::optional<Model> model = seed % 8 != 0 ? try_parse(bytes) : std::nullopt;
  const size_t mutated = model ? store(
                                     *model, [&] { mutate(*model, seed); }, data, max_size)
                               : 0;
  return mutated != 0 ? mutated : LLVMFuzzerMutate(data, size, max_size);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* first, size_t first_size, const uint8_t* second,
                                            size_t second_size, uint8_t* to, size_t max_size, unsigned seed) {
  std::optional<Model> model = try_parse(begin_case(first, first_size));
  const std::optional<Model> donor = try_parse(begin_case(second, second_size));
  return model && donor ? store(
                              *model, [&] { cross(*model, *donor, seed); }, to, max_size)
                        : 0;
}
