#include "optimize/optimize.h"

#include <cmath>
#include <cstring>

#include "api/boundary.h"
#include "base/log.h"
#include "io/onnx.h"

namespace strop::api {
namespace {

std::vector<std::string> texts_of(const char* const* list) {
  std::vector<std::string> texts;
  for (; list != nullptr && *list != nullptr; ++list) texts.emplace_back(*list);
  return texts;
}

OptimizeOptions to_options(const strop_optimize_options& given) {
  if (!std::isfinite(given.tolerance) || given.tolerance < 0) fail("tolerance cannot be {}", given.tolerance);
  if (given.opset < 0) fail("opset cannot be {}", given.opset);
  OptimizeOptions options;
  if (is_given(given.level)) options.simplify.level = parse_level(given.level);
  if (is_given(given.target)) options.target = load_target(given.target);
  for (const std::string& shape : texts_of(given.shapes)) options.sizes.add_shape(shape);
  for (const std::string& dim : texts_of(given.dims)) options.sizes.add_dim(dim);
  options.simplify.skip = texts_of(given.skip);
  if (given.tolerance > 0) options.check.tolerance = given.tolerance;
  options.opset = given.opset;
  options.check.threads = given.threads;
  options.verify = given.no_verify == 0;
  return options;
}

std::optional<strop_status> complaint_about(const OptimizeReport& report) {
  if (report.failed()) return {{STROP_CHECK_FAILED, "the answers changed, so nothing was written"}};
  if (report.placement && !report.placement->is_accepted())
    return {{STROP_CHECK_FAILED, "the model was written, but the target does not accept it"}};
  if (report.check && report.check->verdict == Verdict::kInconclusive)
    return {{STROP_INCONCLUSIVE, "the model was written, but the check was inconclusive"}};
  return {};
}

std::unique_ptr<char[]> copy_of(const std::string& text) {
  auto copy = std::make_unique<char[]>(text.size() + 1);
  std::memcpy(copy.get(), text.data(), text.size());
  return copy;
}

}  // namespace
}  // namespace strop::api

strop_status* strop_optimize(const char* input, const char* output, const strop_optimize_options* options,
                             char** report) {
  using namespace strop;
  using namespace strop::api;
  if (report != nullptr) *report = nullptr;
  strop_status* verdict = nullptr;
  strop_status* failure = guarded([&] {
    not_null(output, "output");
    const strop_optimize_options known = options_from(options);
    const OptimizeOptions settings = to_options(known);
    Model model = read_model(not_null(input, "input"));
    const OptimizeReport result = optimize(model, settings);
    for (const std::string& warning : result.warnings) log(LogLevel::kWarning, "{}", warning);
    if (!result.failed()) write_model(model, output, {.external_data = known.external_data != 0});

    std::unique_ptr<char[]> json = report != nullptr ? copy_of(to_json(result)) : nullptr;
    if (const auto complaint = complaint_about(result)) verdict = new strop_status(*complaint);
    if (report != nullptr) *report = json.release();
  });
  return failure != nullptr ? failure : verdict;
}

void strop_report_free(char* report) { delete[] report; }
