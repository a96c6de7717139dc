#include "measure/run.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "measure/engine.h"
#include "split/pieces.h"
#include "verify/probe.h"

namespace strop {
namespace {

constexpr int64_t kElementsShown = 6;

std::vector<std::string> first_elements(const Tensor& tensor) {
  std::vector<std::string> texts;
  if (tensor.dtype() == DType::kSequence) {
    for (const Tensor& item : tensor.items()) {
      if (std::ssize(texts) < kElementsShown) texts.push_back(describe(item));
    }
  } else if (tensor.dtype() == DType::kMap) {
    texts = first_elements(tensor.items()[0]);
    const std::vector<std::string> values = first_elements(tensor.items()[1]);
    for (size_t i = 0; i < std::min(texts.size(), values.size()); ++i) texts[i] += ": " + values[i];
  } else if (tensor.dtype() == DType::kString || is_numeric(tensor.dtype())) {
    const Tensor head = tensor.strided({std::min(tensor.size(), kElementsShown)}, Ints{1});
    if (head.dtype() == DType::kString) {
      for (const std::string_view text : head.data<std::string_view>()) texts.push_back(fmt::format("'{}'", text));
    } else if (is_float(head.dtype())) {
      for (const double value : head.to_doubles()) texts.push_back(fmt::format("{:.6g}", value));
    } else {
      for (const int64_t value : head.to_ints()) {
        texts.push_back(is_signed(head.dtype()) ? std::to_string(value) : std::to_string(static_cast<uint64_t>(value)));
      }
    }
  }
  return texts;
}

RunReport run_split(const Workload& workload, const std::vector<std::string>& outputs) {
  const Pieces pieces = read_pieces(workload.model.name);
  Feed feed = make_feed(workload);
  const int64_t start = now_ns();
  RunReport report{.setup = feed.setup};
  report.outputs =
      run_pieces(pieces, std::move(feed.inputs), outputs.empty() ? pieces.outputs : outputs, workload.engine);
  report.seconds = seconds_since(start);
  return report;
}

}  // namespace

RunReport run(Workload workload, const std::vector<std::string>& outputs) {
  if (is_split(workload.model.name)) return run_split(workload, outputs);
  workload.model = with_outputs(workload.model, outputs);
  const LoadedWorkload loaded = load(workload);
  const int64_t start = now_ns();
  std::vector<Tensor> results = loaded.session.run(loaded.inputs);
  RunReport report{.setup = loaded.setup, .seconds = seconds_since(start)};
  for (size_t i = 0; i < results.size(); ++i) {
    report.outputs.push_back({loaded.session.outputs()[i].name, std::move(results[i])});
  }
  return report;
}

TensorSummary summarize(const Tensor& tensor) {
  TensorSummary summary{.first = first_elements(tensor)};
  if (!is_numeric(tensor.dtype())) return summary;
  double finite = 0;
  for (const double value : tensor.to_doubles()) {
    if (std::isnan(value)) {
      ++summary.nans;
    } else if (std::isinf(value)) {
      ++summary.infinities;
    } else {
      const Range range = summary.range.value_or(Range{value, value, 0});
      ++finite;  // A running mean cannot overflow, as a sum can.
      summary.range = {std::min(range.min, value), std::max(range.max, value),
                       range.mean + (value / finite - range.mean / finite)};
    }
  }
  return summary;
}

}  // namespace strop
