#include "serve/config.h"

#include <fmt/format.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <fstream>
#include <limits>

#include "base/log.h"
#include "model_config.pb.h"

namespace strop::serve {
namespace {

namespace protobuf = google::protobuf;

/// Keeps the first error, and the names of the unknown fields that are not inside a skipped one.
struct Complaints : protobuf::io::ErrorCollector {
  void AddError(int line, int /*column*/, const std::string& message) override {
    if (error.empty()) error = fmt::format("line {}: {}", line + 1, message);
  }

  void AddWarning(int /*line*/, int /*column*/, const std::string& message) override {
    const size_t end = message.rfind('"');
    if (end == std::string::npos || message.find(config::Skipped::descriptor()->full_name()) != std::string::npos)
      return;
    const size_t start = message.rfind('"', end - 1) + 1;
    ignore(message.substr(start, end - start));
  }

  void ignore(const std::string& field) {
    if (std::ranges::find(ignored, field) == ignored.end()) ignored.push_back(field);
  }

  std::string error;
  std::vector<std::string> ignored;
};

void refuse_field(bool present, std::string_view field) {
  if (present) fail("{} is not supported, and answers would differ without it", field);
}

/// The number of free sizes, and the product of the others.
std::pair<int64_t, int64_t> extent_of(Shape shape) {
  const auto free = static_cast<int64_t>(std::erase(shape, -1));
  return {free, checked_element_count(shape)};
}

std::vector<ConfiguredTensor> read_ports(const protobuf::RepeatedPtrField<config::Port>& ports, bool batched) {
  const auto whole_shape = [&](const protobuf::RepeatedField<int64_t>& dims) {
    Shape shape(dims.begin(), dims.end());
    if (batched) shape.insert(shape.begin(), -1);
    return shape;
  };
  std::vector<ConfiguredTensor> list;
  for (const config::Port& port : ports) {
    refuse_field(port.is_shape_tensor(), "is_shape_tensor");
    refuse_field(port.allow_ragged_batch(), "allow_ragged_batch");
    ConfiguredTensor tensor = {port.name()};
    if (port.data_type() != config::TYPE_INVALID) {
      const std::string name = config::DataType_Name(port.data_type()).substr(std::size("TYPE_") - 1);
      tensor.dtype = datatype_named(name == "STRING" ? "BYTES" : name);
    }
    if (port.dims_size() > 0) tensor.shape = whole_shape(port.dims());
    if (port.has_reshape()) {
      tensor.model_shape = whole_shape(port.reshape().shape());
      if (port.dims_size() == 0 || extent_of(tensor.shape) != extent_of(*tensor.model_shape))
        fail("the dims of '{}' and its reshape must hold the same elements", port.name());
    }
    list.push_back(std::move(tensor));
  }
  return list;
}

void check_supported(const config::Model& model, const std::string& name) {
  if (!model.name().empty() && model.name() != name)
    fail("it names the model '{}', but the folder is '{}'", model.name(), name);
  if (!model.platform().empty() && model.platform() != ModelDescription::kPlatform)
    fail("the platform is '{}', but only {} is served", model.platform(), ModelDescription::kPlatform);
  if (!model.backend().empty() && model.backend() != "onnxruntime" && model.backend() != ModelDescription::kBackend)
    fail("the backend is '{}', but only ONNX models are served: use onnxruntime or strop", model.backend());
  refuse_field(model.has_sequence_batching(), "sequence_batching");
  refuse_field(model.has_ensemble_scheduling(), "ensemble_scheduling");
  refuse_field(model.batch_input_size() > 0, "batch_input");
  refuse_field(model.batch_output_size() > 0, "batch_output");
  refuse_field(model.model_transaction_policy().decoupled(), "decoupled");
  refuse_field(model.has_model_repository_agents(), "model_repository_agents");
  if (model.max_batch_size() < 0) fail("max_batch_size is negative");
  if (model.default_model_filename().find('/') != std::string::npos) fail("default_model_filename has a '/' in it");
}

ModelConfig convert(const config::Model& model) {
  constexpr uint64_t kLongest = 1'000'000'000'000;
  const auto seconds = [&](uint64_t microseconds) {
    return static_cast<double>(std::min(microseconds, kLongest)) * 1e-6;
  };
  ModelConfig out;
  if (!model.default_model_filename().empty()) out.file_name = model.default_model_filename();
  if (model.has_max_batch_size()) out.max_batch_size = model.max_batch_size();
  const config::QueuePolicy& queue = model.dynamic_batching().default_queue_policy();
  out.max_wait_seconds = seconds(model.dynamic_batching().max_queue_delay_microseconds());
  out.queue_seconds = seconds(queue.default_timeout_microseconds());
  out.queue_length = static_cast<int>(std::min<uint32_t>(queue.max_queue_size(), std::numeric_limits<int>::max()));
  out.inputs = read_ports(model.input(), model.max_batch_size() > 0);
  out.outputs = read_ports(model.output(), model.max_batch_size() > 0);
  const config::VersionPolicy& policy = model.version_policy();
  if (policy.has_all()) out.latest_versions = std::numeric_limits<size_t>::max();
  if (policy.has_latest()) out.latest_versions = policy.latest().num_versions();
  out.versions.assign(policy.specific().versions().begin(), policy.specific().versions().end());
  if (out.latest_versions == 0 || (policy.has_specific() && out.versions.empty()))
    fail("version_policy selects no version");
  return out;
}

}  // namespace

std::string read_text(const std::string& path) {
  constexpr size_t kLimit = 1 << 20;
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::ifstream file(path, std::ios::binary);
  std::string text(kLimit, '\0');
  text.resize(file.read(text.data(), kLimit).gcount());
  if (!file.eof()) fail("cannot read '{}', or it has over 1 MB", path);
  if (text.find('\0') != std::string::npos) fail("'{}' is not text in UTF-8", path);
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

ModelConfig read_config(const std::string& path, const std::string& model_name) {
  constexpr int kMaxDepth = 32;
  const std::string text = read_text(path);
  // A comment would run on to the end of such a file, and hide its settings.
  if (text.find('\r') != std::string::npos && text.find('\n') == std::string::npos)
    fail("{}: lines must end with a line feed", path);
  Complaints complaints;
  protobuf::TextFormat::Parser parser;
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(kMaxDepth);
  parser.RecordErrorsTo(&complaints);
  config::Model model;
  if (!parser.ParseFromString(text, &model)) fail("{}: {}", path, complaints.error);
  try {
    check_supported(model, model_name);
    std::vector<const protobuf::FieldDescriptor*> fields;
    config::Model::GetReflection()->ListFields(model, &fields);
    for (const protobuf::FieldDescriptor* field : fields) {
      if (field->message_type() == config::Skipped::descriptor()) complaints.ignore(field->name());
    }
    if (model.dynamic_batching().priority_queue_policy_size() > 0) complaints.ignore("priority_queue_policy");
    if (model.dynamic_batching().preferred_batch_size_size() > 0) complaints.ignore("preferred_batch_size");
    if (!complaints.ignored.empty())
      log(LogLevel::kWarning, "{}: these have no effect: {}", path,
          fmt::format("{}", fmt::join(complaints.ignored, ", ")));
    return convert(model);
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
}

}  // namespace strop::serve
