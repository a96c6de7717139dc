#include "engines/worker.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/error.h"
#include "base/limits.h"
#include "io/onnx.h"
#include "plugins/plugins.h"

namespace strop {
namespace {

/// The text of python/strop/worker.py. Carrying it lets any interpreter be a worker, with or without Strop's package.
constexpr char kPythonWorker[] =
#include "python_worker.inc"
    ;

constexpr double kExitSeconds = 2;

std::vector<std::string> arguments_of(const EngineChoice& choice) {
  if (!choice.command.empty()) return {"/bin/sh", "-c", choice.command};
  if (choice.name == "strop") return worker_programs().strop;
  return {python_for_workers(), "-c", kPythonWorker};
}

void check_times(const Reply& reply, size_t runs) {
  const size_t count = reply.timing.seconds.size();
  if (count < runs) fail("the worker timed {} runs, not {}", count, runs);
  for (const std::vector<double>* times : {&reply.timing.seconds, &reply.input_seconds, &reply.output_seconds}) {
    if (!std::ranges::all_of(*times, [](double time) { return std::isfinite(time) && time >= 0; }))
      fail("the worker reported a time that cannot be");
  }
  if (reply.input_seconds.empty() && reply.output_seconds.empty()) return;
  if (reply.input_seconds.size() != count || reply.output_seconds.size() != count)
    fail("the worker did not give an input time and an output time for each of its {} runs", count);
}

}  // namespace

std::string python_for_workers() {
  const char* chosen = std::getenv("STROP_PYTHON");
  return chosen != nullptr && *chosen != 0 ? chosen : worker_programs().python;
}

Worker::Worker(const EngineChoice& choice, bool alone)
    : process_(arguments_of(choice)),
      channel_([this](char* buffer, size_t capacity) { return process_.read(buffer, capacity); },
               [this](std::string_view bytes) { return process_.write(bytes); }),
      is_ours_(choice.command.empty()),
      is_alone_(alone),
      timeout_seconds_(choice.timeout_seconds),
      greeting_(exchange(nullptr, 0)) {
  if (greeting_.protocol != kProtocolVersion)
    fail("the worker speaks version {} of the protocol, and this Strop {}", greeting_.protocol, kProtocolVersion);
}

// Another's worker may have things to tidy, on another machine.
Worker::~Worker() { process_.finish(is_ours_ ? 0 : kExitSeconds); }

Reply Worker::ask(Request request, double expected_seconds) {
  request.settle = !is_ours_ && !is_alone_;  // A signal would reach only `ssh` or the like.
  Reply reply = exchange(&request, expected_seconds);
  if (request.kind == "time") check_times(reply, request.runs);
  return reply;
}

bool Worker::ends_with_its_input() {
  is_lost_ = true;
  process_.allow(kExitSeconds);
  process_.resume();
  process_.end_input();
  try {
    return !channel_.receive();
  } catch (const Error&) {
    return false;
  }
}

Reply Worker::exchange(const Request* request, double expected_seconds) {
  if (is_lost_) fail("the worker has ended");
  Reply reply;
  try {
    process_.allow(timeout_seconds_ + expected_seconds);
    process_.resume();
    if (request != nullptr) channel_.send(encode(*request));
    const std::optional<Frame> frame = channel_.receive();
    if (!frame) fail("the worker {}", process_.finish(kExitSeconds));
    reply = decode_reply(*frame, request != nullptr ? request->kind : kGreeting);
  } catch (...) {
    is_lost_ = true;
    process_.finish(0);
    throw;
  }
  // Thread pools spin for a while after their last task, on the cores that the next engine needs.
  if (is_ours_ && !is_alone_) process_.pause();
  if (!reply.error.empty()) fail("{}", reply.error);
  return reply;
}

TemporaryModel::~TemporaryModel() {
  std::error_code ignored;
  if (!folder_.empty()) std::filesystem::remove_all(folder_, ignored);
}

std::string TemporaryModel::write(const Model& model) {
  std::string folder = std::filesystem::temp_directory_path() / "strop-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) fail("cannot make the folder {}: {}", folder, std::strerror(errno));
  folder_ = folder;
  write_model(model, folder_ + "/model.onnx");
  return folder_ + "/model.onnx";
}

Request load_request(const EngineChoice& choice, const ModelSource& model, const SessionOptions& options,
                     std::vector<NamedTensor> inputs, TemporaryModel& file) {
  Request request{.kind = "load",
                  .engine = choice.name,
                  .provider = choice.provider,
                  .options = options,
                  .inputs = std::move(inputs)};
  if (options.threads == 0) request.options.threads = available_cores();
  if (choice.name == "strop" && choice.command.empty()) request.plugins = loaded_plugins();
  if (!choice.file.empty()) {
    request.path = choice.file;
    const Model read = model.read();
    for (const Port& port : read.graph->output_ports) request.output_names.push_back(port.name);
  } else if (!choice.command.empty()) {
    const auto bytes = std::make_shared<const std::string>(serialize_model(model.read()));
    request.model = Tensor::borrow(DType::kU8, {std::ssize(*bytes)}, bytes->data(), bytes);
  } else {
    request.path = model.path.empty() ? file.write(model.read()) : model.path;
  }
  return request;
}

}  // namespace strop
