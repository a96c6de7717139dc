#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "session/session.h"

namespace strop {

/// A model that has not been read yet, so that a measurement can time the reading.
struct ModelSource {
  /// What reports call it.
  std::string name;
  std::function<Model()> read;
  /// Empty for a model in memory.
  std::string path;
};

ModelSource model_file(const std::string& path);

/// Which engine runs a model, and in what process.
struct EngineChoice {
  std::string name = "strop";
  /// ONNX Runtime's provider or OpenVINO's device. If empty, it follows from `SessionOptions::device`.
  std::string provider;
  /// The engine's own file of the model, on the worker's machine.
  std::string file;
  /// A shell command that starts the worker. If empty, it is one of Strop's own, on this machine.
  std::string command;
  /// Gives Strop too a fresh process, as every other engine has.
  bool isolated = false;
  /// A worker that takes this much longer than it was asked to is killed.
  double timeout_seconds = 300;

  /// Takes `NAME[:PROVIDER][=FILE][ via COMMAND]`.
  static EngineChoice parse(std::string_view text);
  /// What `parse` takes, and what reports call the engine.
  std::string label() const;
  /// Whether this is plain Strop, which a `Session` in this process can stand for.
  bool is_in_process() const { return name == "strop" && file.empty() && command.empty() && !isolated; }
};

struct EngineInfo {
  std::string version;
  /// Where it really runs, such as `CUDAExecutionProvider`.
  std::string device;
  int threads = 0;
  /// Starting the process and importing the engine's library. It is in neither of the next two.
  double start_seconds = 0;
  /// Reading the model and making it ready.
  double load_seconds = 0;
  /// From the start of loading to the end of the first run.
  double first_result_seconds = 0;
  /// What the reader of a result should know, such as a setting that the engine could not honour.
  std::vector<std::string> notes;
};

/// Resident bytes of the engine's process.
struct EngineMemory {
  /// Before the engine was imported: the interpreter, or the program.
  size_t base = 0;
  /// With the model loaded, before its first run.
  size_t loaded = 0;
  /// The most up to the first result.
  size_t peak = 0;
};

struct Timing {
  /// One for each run, by the clock of the engine's own process.
  std::vector<double> seconds;
  /// The processor time that all its threads took meanwhile.
  double cpu_seconds = 0;
};

/// One line of an engine's own profile, as a mean for one run.
struct EngineNode {
  std::string name;
  std::string op;
  /// The engine's word for the code or the provider that ran it.
  std::string kernel;
  double calls = 0;
  double seconds = 0;
};

struct EngineProfile {
  /// The mean of the profiled runs.
  double run_seconds = 0;
  std::vector<EngineNode> nodes;
};

/// One model loaded in one engine, with the inputs that it was opened with. Between calls a worker takes no processor
/// time. A call throws `Error` if the engine fails, crashes or hangs. Only one thread may use it at a time.
class Engine {
 public:
  virtual ~Engine() = default;

  virtual const EngineInfo& info() const = 0;
  virtual const EngineMemory& memory() const = 0;
  /// Runs once.
  virtual std::vector<NamedTensor> outputs() = 0;
  /// Runs back to back, until it has made `runs` runs and `seconds` have passed. It does not warm up.
  virtual Timing time(size_t runs, double seconds = 0) = 0;
  /// Fails if the engine has no profiler.
  virtual EngineProfile profile(size_t runs) = 0;
};

/// Starts the engine, loads the model and runs it once on `inputs`. An input with a default may be left out.
std::unique_ptr<Engine> open_engine(const EngineChoice& choice, const ModelSource& model, const SessionOptions& options,
                                    std::vector<NamedTensor> inputs);

/// The engines that are installed here and read ONNX files, Strop first. ONNX Runtime is listed once for each provider
/// that computes on `device`.
std::vector<EngineChoice> installed_engines(std::string_view device);

/// What starts Strop's own workers. The program and the Python package each set it as they start.
struct WorkerPrograms {
  std::vector<std::string> strop = {"strop", "worker"};
  /// The interpreter that has the other engines. `STROP_PYTHON` overrides it.
  std::string python = "python3";
};

WorkerPrograms& worker_programs();

/// Makes this process Strop's worker, until its standard input ends.
void serve_as_worker();

}  // namespace strop
