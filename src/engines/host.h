#pragma once

#include "engines/engine.h"

namespace strop {

/// The seconds of one run. Where a worker cannot tell the three apart, all of it is `run`.
struct RunTime {
  double input = 0;
  double run = 0;
  double output = 0;
  bool has_phases = false;
};

/// One model that a `Host` has compiled, with its inputs. It is unloaded with this object.
class Guest {
 public:
  virtual ~Guest() = default;
  virtual const EngineInfo& info() const = 0;
  virtual std::vector<NamedTensor> outputs() = 0;
  virtual std::vector<RunTime> time(size_t runs) = 0;
};

/// An engine that keeps several models loaded, so that their runs can take turns. It outlives its guests.
class Host {
 public:
  virtual ~Host() = default;
  /// Fails if the engine refuses the model.
  virtual std::unique_ptr<Guest> load(const ModelSource& model, std::vector<NamedTensor> inputs) = 0;
  /// Whether a failure has taken the other guests with it.
  virtual bool is_lost() const = 0;
};

/// Uses one worker if it has slots, and otherwise one for each guest.
std::unique_ptr<Host> open_host(const EngineChoice& choice, const SessionOptions& options);

/// False for a worker whose greeting says that it has none.
bool has_profiler(const EngineChoice& choice);

}  // namespace strop
