#include "kernels/trial.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <list>
#include <map>

#include "backends/cpu/backend.h"
#include "base/device.h"
#include "kernels/gpu_trial.h"
#include "ops/evaluate.h"
#include "runtime/executor.h"

namespace strop::testing {
namespace {

/// Describes the first element that is out of tolerance, if there is one.
std::string mismatch(const Trial& trial, const Tensor& actual, const Tensor& expected) {
  if (actual.same_bits(expected)) return {};
  const DType dtype = expected.dtype();
  if (actual.dtype() != dtype || actual.shape() != expected.shape())
    return describe(actual) + " is not " + describe(expected);
  const double rounding = dtype == DType::kF16 ? 0x1p-10 : dtype == DType::kBF16 ? 0x1p-7 : 0;
  const double smallest = dtype == DType::kF16 ? 0x1p-24 : FLT_MIN;
  const bool exact = trial.exact || !is_float(dtype);
  const std::vector<double> got = actual.to_doubles();
  const std::vector<double> wanted = expected.to_doubles();
  for (size_t i = 0; i < got.size(); ++i) {
    const double a = got.data()[i];
    const double e = wanted.data()[i];
    if (a == e || (std::isnan(a) && std::isnan(e))) continue;
    const double allowed = 8 * FLT_EPSILON * (std::abs(e) + trial.magnitude) + rounding * std::abs(e) + smallest;
    if (!exact && std::isfinite(e) && std::abs(a - e) <= allowed) continue;
    const Tensor& first = trial.arguments[0];
    return fmt::format("element {} of {} is {}, not {}{}", i, describe(actual), a, e,
                       first.shape() == actual.shape() ? fmt::format(", for {}", first.to_doubles()[i]) : "");
  }
  return {};
}

std::string fault_in(const Trial& trial, const Trace& trace) {
  bool found = trial.kernel.empty();
  for (const TraceSpan& span : trace) {
    const KernelInfo& step = *span.kernel;
    found |= step.kernel.starts_with(trial.kernel);
    if (step.kernel == "reference" && !trial.may_use_reference) return step.op + " ran its reference kernel";
    if (trial.fused.contains(step.op)) return step.op + " has a step of its own: " + step.kernel;
  }
  return found ? "" : trial.kernel + " did not run";
}

std::string run_on(std::span<Backend* const> backends, Trial& trial, const std::vector<Tensor>& expected,
                   Trace& trace) {
  // Packing takes a constant's elements out of the graph, and the next back end needs them again.
  std::vector<std::pair<Value*, Tensor>> constants;
  for (Value* constant : trial.graph().constants()) constants.emplace_back(constant, constant->fact.value);
  std::vector<Tensor> actual = Executor(trial.graph(), backends).run(trial.arguments, &trace);
  bring_to_host(actual);
  for (const auto& [constant, elements] : constants) constant->fact.value = elements;

  for (size_t i = 0; i < expected.size(); ++i) {
    const std::string fault = mismatch(trial, actual[i], expected[i]);
    if (!fault.empty()) return fmt::format("output {}: {}", i, fault);
  }
  return {};
}

}  // namespace

void Trial::vary_type() {
  if (one_in(6)) dtype = one_in(4) ? DType::kBF16 : DType::kF16;
}

std::set<std::string> run_trials(int count, const std::function<void(Trial&)>& draw, std::string_view precision) {
  constexpr int kMostFailures = 3;
  std::map<std::string, std::set<const cpu::Kernels*>> tables_of;
  // A back end knows weights by their address, so every trial lives as long as it does. Its arena holds whatever the
  // last trial left there.
  std::list<Trial> trials;
  std::vector<std::tuple<const cpu::Kernels*, int, std::unique_ptr<Backend>>> backends;
  for (const cpu::Kernels& kernels : cpu::available_kernels()) {
    if (precision == "bf16" && kernels.tile[static_cast<size_t>(cpu::Arithmetic::kBF16Pairs)][0][0] == nullptr)
      continue;
    for (const int threads : {1, 3})
      backends.emplace_back(&kernels, threads, cpu::make_backend({threads, kernels, std::string(precision)}));
  }
  const std::unique_ptr<Backend> gpu = runs_on_gpu(0) && precision == "f32" ? open_gpu() : nullptr;
  const std::unique_ptr<Backend> remainder = cpu::make_backend({});
  const auto first_fault = [&](Trial& trial, int seed) -> std::string {
    const std::vector<Tensor> expected = interpret(trial.graph(), trial.arguments);
    for (const auto& [kernels, threads, backend] : backends) {
      Trace trace;
      std::string fault = run_on(std::array{backend.get()}, trial, expected, trace);
      if (fault.empty()) fault = fault_in(trial, trace);
      for (const TraceSpan& span : trace) tables_of[span.kernel->kernel].insert(kernels);
      if (!fault.empty()) return fmt::format("{} on {} threads: {}", kernels->name, threads, fault);
    }
    if (is_compiled(seed)) compile_for_a_chip(trial, *remainder);
    Trace trace;
    const std::string fault =
        gpu && runs_on_gpu(seed) ? run_on(std::array{gpu.get(), remainder.get()}, trial, expected, trace) : "";
    return fault.empty() ? fault : "on the GPU: " + fault;
  };
  for (int seed = 0, failures = 0; seed < count && failures < kMostFailures; ++seed) {
    Trial& trial = trials.emplace_back(seed);
    std::string fault;
    const std::string error = error_of([&] {
      draw(trial);
      fault = first_fault(trial, seed);
    });
    if (error.empty() && fault.empty()) continue;
    ADD_FAILURE() << "seed " << seed << ": " << error << fault << "\n" << listing(trial.graph());
    ++failures;
  }
  std::set<std::string> everywhere;
  for (const auto& [kernel, tables] : tables_of) {
    if (2 * tables.size() == backends.size()) everywhere.insert(kernel);
  }
  return everywhere;
}

namespace {

TEST(Trial, NoticesOneWrongElement) {
  Trial trial(0);
  trial.input(Tensor::scalar(DType::kF32, 0));
  const auto pair = [](double last) { return Tensor::from_doubles(DType::kF32, {2}, std::vector{1.0, last}); };
  EXPECT_EQ(mismatch(trial, pair(1 + FLT_EPSILON), pair(1)), "");
  EXPECT_NE(mismatch(trial, pair(1.00001), pair(1)), "");
  EXPECT_NE(mismatch(trial, pair(NAN), pair(1)), "");
  EXPECT_NE(mismatch(trial, pair(1), pair(INFINITY)), "");
}

}  // namespace
}  // namespace strop::testing
