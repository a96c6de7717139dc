#include "serve/server.h"

#include <malloc.h>

#include <algorithm>
#include <set>

#include "base/cancel.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "serve/repository.h"
#include "serve/scheduler.h"
#include "serve/token.h"

namespace strop::serve {
namespace {

constexpr size_t kMaxWaitingLoads = 64;

using Versions = std::map<int64_t, std::shared_ptr<Lane>>;
using Done = std::function<void(Outcome)>;

/// What an operator should see by default, though it is no warning.
template <typename... Args>
void announce(fmt::format_string<const Args&...> format, const Args&... args) {
  if (log_enabled(LogLevel::kWarning)) write_log(LogLevel::kInfo, format, fmt::make_format_args(args...));
}

struct Entry {
  Versions versions;
  /// Why it is not loaded, or why its replacement was not.
  std::string reason;
  /// By a client, so a reload of everything leaves it out.
  bool unloaded = false;
};

}  // namespace

struct Server::State {
  explicit State(ServerOptions given)
      : options(std::move(given)),
        token(options),
        scheduler(options.engine.threads > 0 ? options.engine.threads : available_cores()),
        loader([this] { run_tasks(); }) {}

  ~State() {
    stop_loading();
    loader.join();
  }

  /// The caller holds `mutex`.
  const Versions& versions_of(std::string_view name) const {
    const auto found = models.find(name);
    if (found != models.end() && !found->second.versions.empty()) return found->second.versions;
    if (!loaded) refuse(Status::kUnavailable, "the server is still loading its models");
    if (found != models.end()) refuse(Status::kNotFound, "model '{}' is not loaded: {}", name, found->second.reason);
    refuse(Status::kNotFound, "there is no model '{:.200}'", name);
  }

  const std::shared_ptr<Lane>& lane_of(std::string_view name, std::string_view version) const {
    const Versions& versions = versions_of(name);
    if (version.empty()) return versions.rbegin()->second;
    const auto found = versions.find(parse_version(version));
    if (found == versions.end()) refuse(Status::kNotFound, "model '{}' has no version '{:.40}' loaded", name, version);
    return found->second;
  }

  /// Puts `entry` in place. Requests for what was there before still run on it.
  void replace(const std::string& name, Entry entry) {
    {
      const std::lock_guard lock(mutex);
      std::swap(models[name], entry);
    }
    entry = {};
    malloc_trim(0);
  }

  std::shared_ptr<Counters> counters_of(const ModelFile& file) {
    const std::lock_guard lock(mutex);
    if (const auto model = models.find(file.name); model != models.end()) {
      const Versions& versions = model->second.versions;
      if (const auto old = versions.find(file.version); old != versions.end())
        return old->second->model().shared_counters();
    }
    return std::make_shared<Counters>(file.name, std::to_string(file.version));
  }

  /// All of the model's versions take effect at once, or none does.
  void load(const std::string& name) {
    try {
      Versions versions;
      for (const ModelFile& file : find_versions(options, name))
        versions[file.version] =
            std::make_shared<Lane>(std::make_unique<ServedModel>(file, options, counters_of(file)));
      replace(name, {versions});
      for (const auto& [version, lane] : versions) {
        const auto& parameters = lane->model().description().parameters;
        announce("loaded '{}' version {}, in {}. Batching is {}", name, version, parameters.at("precision"),
                 parameters.at("batching"));
      }
    } catch (const Refusal&) {
      throw;
    } catch (const Error& error) {
      ++failed_loads;
      const std::lock_guard lock(mutex);
      Entry& entry = models[name];
      entry.reason = error.what();
      fail("cannot load '{}': {}{}", name, error.what(),
           entry.versions.empty() ? "" : ". What was loaded before still serves");
    }
  }

  void reload() {
    const std::vector<std::string> names = list_models(options);
    // A volume that is being swapped looks like this, and is no reason to stop serving.
    if (names.empty()) fail("'{}' is empty, so nothing is reloaded", options.path);
    std::set<std::string> skipped;
    decltype(models) gone;
    {
      const std::lock_guard lock(mutex);
      for (auto model = models.begin(); model != models.end();) {
        const auto each = model++;
        if (each->second.unloaded) skipped.insert(each->first);
        if (!std::ranges::binary_search(names, each->first)) gone.insert(models.extract(each));
      }
    }
    for (const auto& [name, entry] : gone) announce("unloaded '{}', which is no longer in the repository", name);
    gone.clear();
    for (const std::string& name : names) {
      if (!skipped.contains(name)) attempt([&] { load(name); });
    }
  }

  Outcome attempt(const std::function<void()>& task) const {
    try {
      if (draining) throw Cancelled();
      task();
      return {};
    } catch (...) {
      Outcome outcome = current_failure();
      if (outcome.status != Status::kNotFound && !draining) log(LogLevel::kError, "{}", outcome.error);
      return outcome;
    }
  }

  /// Loads happen one at a time, off the threads that serve.
  void enqueue(std::function<void()> task, Done done) {
    std::unique_lock lock(mutex);
    if (draining || !loaded || tasks.size() >= kMaxWaitingLoads) {
      lock.unlock();
      return done(
          {Status::kUnavailable, draining ? "the server is shutting down" : "the server is busy loading models"});
    }
    tasks.emplace_back(std::move(task), std::move(done));
    tasks_changed.notify_all();
  }

  void control(std::function<void()> task, Done done) {
    if (options.model_control) return enqueue(std::move(task), std::move(done));
    done({Status::kForbidden, "clients may not load or unload models: start the server with --model-control"});
  }

  void run_tasks() {
    const CancelScope cancel([this] { return draining.load(); });
    std::unique_lock lock(mutex);
    for (;;) {
      tasks_changed.wait(lock, [&] { return draining || !tasks.empty(); });
      if (tasks.empty()) return;
      {
        const auto [task, done] = std::move(tasks.front());
        lock.unlock();
        done(attempt(task));
      }
      lock.lock();
      tasks.pop_front();
      tasks_changed.notify_all();
    }
  }

  void stop_loading() {
    const std::lock_guard lock(mutex);
    draining = true;
    tasks_changed.notify_all();
  }

  const ServerOptions options;
  const Token token;
  std::atomic<bool> loaded = false;
  std::atomic<bool> draining = false;
  std::atomic<uint64_t> failed_loads = 0;
  /// Shared with the reservations, which may outlive the server.
  std::shared_ptr<std::atomic<uint64_t>> in_flight = std::make_shared<std::atomic<uint64_t>>(0);
  mutable std::mutex mutex;
  std::map<std::string, Entry, std::less<>> models;
  std::deque<std::pair<std::function<void()>, Done>> tasks;
  std::condition_variable tasks_changed;
  Scheduler scheduler;
  std::thread loader;
};

Server::Server(ServerOptions options) : state_(std::make_unique<State>(std::move(options))) {}
Server::~Server() = default;

const ServerOptions& Server::options() const { return state_->options; }

bool Server::needs_token() const { return state_->token.is_required(); }

void Server::authorize(std::string_view authorization) const {
  if (!state_->token.admits(authorization))
    refuse(Status::kUnauthenticated, "the server needs its token, as 'Authorization: Bearer TOKEN'");
}

Reservation Server::charge(uint64_t bytes) {
  *state_->in_flight += bytes;
  return {state_->in_flight.get(), [total = state_->in_flight, bytes](const void*) { *total -= bytes; }};
}

Reservation Server::reserve(uint64_t bytes) {
  const uint64_t limit = options().limits.bytes_in_flight;
  Reservation reservation = charge(bytes);
  if (*state_->in_flight > limit) {
    refuse(Status::kUnavailable, "the server is overloaded: the requests in flight would hold over {}",
           format_bytes(static_cast<double>(limit)));
  }
  return reservation;
}

void Server::infer(InferRequest request, InferCallback done) {
  const Clock::time_point arrival = Clock::now();
  std::shared_ptr<Lane> lane;
  Job job;
  try {
    {
      const std::lock_guard lock(state_->mutex);
      lane = state_->lane_of(request.model, request.version);
    }
    job = lane->model().accept(std::move(request), arrival);
  } catch (...) {
    return done(lane ? lane->model().failure(current_failure(), arrival) : InferResponse{current_failure()});
  }
  job.done = std::move(done);
  state_->scheduler.submit(lane, std::move(job));
}

bool Server::ready() const { return state_->loaded && !state_->draining; }

bool Server::ready(std::string_view model, std::string_view version) const {
  const std::lock_guard lock(state_->mutex);
  const auto found = state_->models.find(model);
  if (state_->draining || found == state_->models.end()) return false;
  const Versions& versions = found->second.versions;
  return version.empty() ? !versions.empty() : versions.contains(parse_version(version));
}

ModelDescription Server::describe(std::string_view model, std::string_view version) const {
  const std::lock_guard lock(state_->mutex);
  ModelDescription description = state_->lane_of(model, version)->model().description();
  for (const auto& [number, lane] : state_->versions_of(model)) description.versions.push_back(std::to_string(number));
  return description;
}

std::vector<ModelStatistics> Server::statistics(std::string_view model, std::string_view version) const {
  const std::lock_guard lock(state_->mutex);
  const Lane* chosen = model.empty() ? nullptr : state_->lane_of(model, version).get();
  std::vector<ModelStatistics> list;
  for (const auto& [name, entry] : state_->models) {
    for (const auto& [number, lane] : entry.versions) {
      if (model.empty() || (version.empty() ? name == model : lane.get() == chosen))
        list.push_back(lane->model().counters().read());
    }
  }
  return list;
}

std::string Server::metrics() const {
  std::string text = format_metrics(statistics({}, {}));
  const auto add = [&](std::string_view name, std::string_view type, std::string_view help, uint64_t value) {
    text += metric_header(name, type, help) + fmt::format("{} {}\n", name, value);
  };
  add("strop_in_flight_bytes", "gauge", "Bytes that requests and answers hold", *state_->in_flight);
  add("strop_tensor_bytes", "gauge", "Bytes of weights, tensors and arenas", allocated_bytes());
  add("strop_failed_loads_total", "counter", "Models that could not be loaded", state_->failed_loads);
  return text;
}

std::vector<IndexEntry> Server::index(bool only_ready) const {
  std::vector<std::string> on_disk;
  try {
    on_disk = list_models(options());
  } catch (const Error& error) {
    log(LogLevel::kDebug, "{}", error.what());  // What is loaded still serves.
  }
  std::set<std::string> names(on_disk.begin(), on_disk.end());
  const std::lock_guard lock(state_->mutex);
  for (const auto& [name, entry] : state_->models) names.insert(name);
  std::vector<IndexEntry> list;
  for (const std::string& name : names) {
    const auto found = state_->models.find(name);
    const Entry entry = found != state_->models.end() ? found->second : Entry{.reason = "not loaded"};
    for (const auto& [version, lane] : entry.versions)
      list.push_back({name, std::to_string(version), "READY", entry.reason});
    if (entry.versions.empty() && !only_ready) list.push_back({name, "", "UNAVAILABLE", entry.reason});
  }
  return list;
}

void Server::load(std::string model, Done done) {
  state_->control([this, name = std::move(model)] { state_->load(name); }, std::move(done));
}

void Server::unload(std::string model, Done done) {
  const auto task = [this, name = std::move(model)] {
    {
      const std::lock_guard lock(state_->mutex);
      if (!state_->models.contains(name)) refuse(Status::kNotFound, "there is no model '{:.200}'", name);
    }
    state_->replace(name, {.reason = "unloaded", .unloaded = true});
    announce("unloaded '{}'", name);
  };
  state_->control(task, std::move(done));
}

void Server::load_all() {
  const std::vector<std::string> names = list_models(options());
  if (names.empty() && !options().model_control)
    fail("'{}' has no models: give a model's file, or a folder that holds NAME/1/model.onnx", options().path);
  for (const std::string& name : names) state_->load(name);
  state_->loaded = true;
}

void Server::reload_all() {
  state_->enqueue([this] { state_->reload(); },
                  [](const Outcome& outcome) {
                    if (outcome.ok()) announce("reloaded");
                  });
}

void Server::begin_drain() {
  state_->stop_loading();
  state_->scheduler.begin_drain();
}

void Server::finish_drain(Clock::time_point deadline) {
  state_->scheduler.finish_drain(deadline);
  std::unique_lock lock(state_->mutex);
  state_->tasks_changed.wait(lock, [&] { return state_->tasks.empty(); });
}

}  // namespace strop::serve
