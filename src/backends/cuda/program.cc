#include "backends/cuda/program.h"

#include <algorithm>
#include <set>

#include "backends/cuda/run/plan.h"
#include "backends/cuda/run/tuner.h"
#include "base/cancel.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread_pool.h"

namespace strop::cuda {
namespace {

std::vector<Shape> shapes_of(const std::vector<Fact>& facts) {
  std::vector<Shape> shapes;
  for (const Fact& fact : facts) shapes.push_back(to_shape(fact.dims()));
  return shapes;
}

template <typename Pick>
void widen_bounds(std::vector<Shape>& bounds, const std::vector<Shape>& shapes, Pick pick) {
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (bounds[i].size() == shapes[i].size()) std::ranges::transform(bounds[i], shapes[i], bounds[i].begin(), pick);
  }
}

}  // namespace

bool CudaProgram::Rehearsed::covers(const std::vector<Fact>& inputs) const {
  const std::vector<Shape> shapes = shapes_of(inputs);
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (!std::ranges::equal(least[i], shapes[i], std::less_equal()) ||
        !std::ranges::equal(shapes[i], most[i], std::less_equal()))
      return false;
  }
  return shapes != optimal;
}

Schedule CudaProgram::schedule(std::vector<Fact> inputs, const Choices* choices) const {
  return Planner(blueprint_, choices).plan(std::move(inputs));
}

std::unique_ptr<Plan> CudaProgram::specialise(std::vector<Fact> inputs) const {
  if (device_ == nullptr) fail("no GPU is open");
  if (!rehearsed_ || !rehearsed_->covers(inputs)) {
    Schedule tuned = schedule(std::move(inputs));
    tune(*device_, tuned);
    return make_plan(*device_, std::move(tuned));
  }
  Schedule general = schedule(std::move(inputs), &rehearsed_->choices);
  if (const size_t missed = rehearsed_->repertoire.apply(general); missed > 0)
    log(LogLevel::kInfo, "these shapes need {} that no sample of the ranges did", plural(missed, "kernel"));
  return make_plan(*device_, std::move(general));
}

void CudaProgram::rehearse(std::span<const std::vector<Fact>> samples) const {
  Rehearsed done;
  done.least = done.optimal = done.most = shapes_of(samples[0]);
  Schedule tuned = schedule(samples[0]);
  tune(*device_, tuned);
  for (const Step& step : tuned.steps) done.choices[step.key] = step.general_choice;
  done.kept.push_back(make_plan(*device_, std::move(tuned)));

  std::set<std::shared_ptr<const Constant>> weights;
  size_t arena_bytes = 0;
  ThreadPool pool(threads_);
  // A few at a time, since a schedule holds all its source. They are learnt in order, so that the kernels come out the
  // same at every load, and are found on disk.
  for (size_t first = 0; first < samples.size(); first += threads_) {
    check_cancelled();
    std::vector<Schedule> schedules(std::min<size_t>(threads_, samples.size() - first));
    pool.run(std::ssize(schedules), [&](int64_t i, int) {
      try {
        schedules[i] = schedule(samples[first + i], &done.choices);
      } catch (const std::exception&) {  // A run with these shapes will say what is wrong with them.
      }
    });
    for (size_t i = 0; i < schedules.size(); ++i) {
      widen_bounds(done.least, shapes_of(samples[first + i]), [](int64_t a, int64_t b) { return std::min(a, b); });
      widen_bounds(done.most, shapes_of(samples[first + i]), [](int64_t a, int64_t b) { return std::max(a, b); });
      done.repertoire.learn(schedules[i]);
      const Layout layout = lay_out_schedule(schedules[i]);
      arena_bytes = std::max(arena_bytes, layout.arena_bytes);
      for (const uint32_t buffer : layout.constants) {
        if (schedules[i].buffers[buffer].constant->is_shared) weights.insert(schedules[i].buffers[buffer].constant);
      }
    }
  }
  const std::vector<Launch> launches = done.repertoire.finish();
  std::vector<const Launch*> pointers;
  for (const Launch& launch : launches) pointers.push_back(&launch);
  const Gpu::Scope scope(device_->gpu);
  std::ranges::copy(device_->kernels.load(pointers), std::back_inserter(done.kept));
  std::ranges::copy(device_->upload(std::vector(weights.begin(), weights.end())), std::back_inserter(done.kept));
  device_->lease(arena_bytes);
  rehearsed_ = std::move(done);
}

}  // namespace strop::cuda
