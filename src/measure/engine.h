#pragma once

#include "engines/engine.h"
#include "measure/workload.h"

namespace strop {

/// A workload's inputs, made once so that several engines or processes get the same ones.
struct Feed {
  std::vector<NamedTensor> inputs;
  Setup setup;
};

/// Reads the model only for its interface and shapes, so Strop need not be able to run it.
Feed make_feed(const Workload& workload);

inline std::unique_ptr<Engine> open_engine(const EngineChoice& choice, const Workload& workload, const Feed& feed) {
  return open_engine(choice, workload.model, workload.engine, feed.inputs);
}

}  // namespace strop
