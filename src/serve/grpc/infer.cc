// ModelInfer. Its messages are read and written with protozero: raw tensors are then used where they lie, and nothing
// is allocated before it has been counted against the server's memory.

#include <algorithm>
#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <utility>

#include "base/limits.h"
#include "inference.pb.h"
#include "serve/grpc/methods.h"

namespace strop::serve {
namespace {

using protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;
using Request = inference::ModelInferRequest;
using Input = Request::InferInputTensor;
using Output = Request::InferRequestedOutputTensor;
using Contents = inference::InferTensorContents;
using Response = inference::ModelInferResponse;

constexpr size_t kMostTensors = 4096;
constexpr size_t kLongestName = 4096;

std::string_view bytes_of(pbf_reader& field) {
  if (field.wire_type() != Wire::length_delimited) fail("field {} of the message has the wrong type", field.tag());
  const protozero::data_view view = field.get_view();
  return {view.data(), view.size()};
}

std::string name_from(pbf_reader& field) {
  const std::string_view name = bytes_of(field);
  if (name.size() > kLongestName) fail("a name or an id may have {} bytes at most", kLongestName);
  return std::string(name);
}

pbf_reader reader_of(std::string_view message) { return {message.data(), message.size()}; }

/// A repeated field may be packed or not.
template <typename Visit>
void each_varint(pbf_reader& field, Visit visit) {
  if (field.wire_type() == Wire::varint) return visit(field.get_uint64());
  const std::string_view packed = bytes_of(field);
  const char* const end = packed.data() + packed.size();
  for (const char* at = packed.data(); at != end;) visit(protozero::decode_varint(&at, end));
}

struct Parameter {
  std::string_view name;
  /// 0 if it is of another type.
  int64_t integer = 0;
};

/// Fails on one that the server cannot honour.
Parameter read_parameter(std::string_view entry) {
  constexpr int kKey = 1, kValue = 2;  // As in any map.
  std::string_view name, value;
  for (pbf_reader field = reader_of(entry); field.next();) {
    if (field.tag() == kKey || field.tag() == kValue) {
      (field.tag() == kKey ? name : value) = bytes_of(field);
    } else {
      field.skip();
    }
  }
  Parameter parameter{name};
  pbf_reader choice = reader_of(value);
  if (!choice.next()) return parameter;
  if (choice.wire_type() == Wire::varint) parameter.integer = choice.get_int64();
  check_parameter(
      name, parameter.integer != 0 || (choice.wire_type() == Wire::length_delimited && !bytes_of(choice).empty()));
  return parameter;
}

void apply(const Parameter& parameter, InferRequest& request) {
  constexpr int64_t kMicrosecondsInADay = 86'400'000'000;
  if (parameter.name != "timeout" || parameter.integer <= 0 || parameter.integer > kMicrosecondsInADay) return;
  request.deadline = std::min(request.deadline, Clock::now() + std::chrono::microseconds(parameter.integer));
}

protozero::pbf_tag_type contents_field(DType dtype) {
  switch (dtype) {
    case DType::kBool:
      return Contents::kBoolContentsFieldNumber;
    case DType::kI8:
    case DType::kI16:
    case DType::kI32:
      return Contents::kIntContentsFieldNumber;
    case DType::kI64:
      return Contents::kInt64ContentsFieldNumber;
    case DType::kU8:
    case DType::kU16:
    case DType::kU32:
      return Contents::kUintContentsFieldNumber;
    case DType::kU64:
      return Contents::kUint64ContentsFieldNumber;
    case DType::kF32:
      return Contents::kFp32ContentsFieldNumber;
    case DType::kF64:
      return Contents::kFp64ContentsFieldNumber;
    case DType::kString:
      return Contents::kBytesContentsFieldNumber;
    default:
      fail("{} can be sent only in raw_input_contents", datatype_name(dtype));
  }
}

template <typename T>
void append(std::string& raw, T value, size_t bytes = sizeof(T)) {
  raw.append(reinterpret_cast<const char*>(&value), bytes);
}

void append_integer(std::string& raw, DType dtype, uint64_t value) {
  if (dtype == DType::kBool) value = value != 0 ? 1 : 0;
  const size_t bytes = size_of(dtype);
  const size_t spare_bits = 64 - 8 * bytes;
  const uint64_t kept =
      is_signed(dtype) ? static_cast<int64_t>(value << spare_bits) >> spare_bits : (value << spare_bits) >> spare_bits;
  if (kept != value) fail("{} is out of the range of {}", static_cast<int64_t>(value), datatype_name(dtype));
  append(raw, value, bytes);
}

/// Typed contents in the raw form. It stops once they are longer than `most_bytes`.
std::string raw_from_contents(std::string_view contents, DType dtype, size_t most_bytes) {
  std::string raw;
  raw.reserve(most_bytes);
  const auto check_room = [&](size_t bytes) {
    if (bytes > most_bytes - raw.size()) fail("it has more elements than its shape");
  };
  for (pbf_reader field = reader_of(contents); field.next();) {
    if (field.tag() != contents_field(dtype)) fail("its contents are not in the field for {}", datatype_name(dtype));
    if (dtype == DType::kString) {
      const std::string_view text = bytes_of(field);
      check_room(sizeof(uint32_t) + text.size());
      append(raw, static_cast<uint32_t>(text.size()));
      raw += text;
    } else if (!is_float(dtype)) {
      each_varint(field, [&](uint64_t value) {
        check_room(size_of(dtype));
        append_integer(raw, dtype, value);
      });
    } else if (field.wire_type() == (dtype == DType::kF32 ? Wire::fixed32 : Wire::fixed64)) {
      check_room(size_of(dtype));
      append(raw, dtype == DType::kF32 ? field.get_fixed32() : field.get_fixed64(), size_of(dtype));
    } else {
      const std::string_view packed = bytes_of(field);
      check_room(packed.size());
      raw += packed;
    }
  }
  return raw;
}

struct InputMessage {
  std::string name;
  std::string datatype;
  Shape shape;
  std::string_view contents;
};

InputMessage read_input(std::string_view message) {
  InputMessage input;
  for (pbf_reader field = reader_of(message); field.next();) {
    switch (field.tag()) {
      case Input::kNameFieldNumber:
        input.name = name_from(field);
        break;
      case Input::kDatatypeFieldNumber:
        input.datatype = name_from(field);
        break;
      case Input::kShapeFieldNumber:
        each_varint(field, [&](uint64_t size) {
          if (input.shape.size() == kMaxRank) fail("a tensor may have {} axes at most", kMaxRank);
          input.shape.push_back(static_cast<int64_t>(size));
        });
        break;
      case Input::kParametersFieldNumber:
        read_parameter(bytes_of(field));
        break;
      case Input::kContentsFieldNumber:
        if (!input.contents.empty()) fail("an input has its contents twice");
        input.contents = bytes_of(field);
        break;
      default:
        field.skip();
    }
  }
  return input;
}

std::string read_output_name(std::string_view message) {
  std::string name;
  for (pbf_reader field = reader_of(message); field.next();) {
    if (field.tag() == Output::kNameFieldNumber) {
      name = name_from(field);
    } else if (field.tag() == Output::kParametersFieldNumber) {
      read_parameter(bytes_of(field));
    } else {
      field.skip();
    }
  }
  return name;
}

/// One call, from its message to its answer.
class Inference {
 public:
  explicit Inference(Server& server) : server_(server) {}

  InferRequest read(const GrpcRequest& call) {
    InferRequest request{.deadline = call.deadline, .abandoned = call.abandoned};
    std::vector<InputMessage> inputs;
    std::vector<std::string_view> raws;
    for (pbf_reader field = reader_of(call.message); field.next();) {
      switch (field.tag()) {
        case Request::kModelNameFieldNumber:
          request.model = name_from(field);
          break;
        case Request::kModelVersionFieldNumber:
          request.version = name_from(field);
          break;
        case Request::kIdFieldNumber:
          id_ = name_from(field);
          break;
        case Request::kParametersFieldNumber:
          apply(read_parameter(bytes_of(field)), request);
          break;
        case Request::kInputsFieldNumber:
          inputs.push_back(read_input(bytes_of(field)));
          break;
        case Request::kOutputsFieldNumber:
          request.outputs.push_back(read_output_name(bytes_of(field)));
          break;
        case Request::kRawInputContentsFieldNumber:
          raws.push_back(bytes_of(field));
          break;
        default:
          field.skip();
      }
      if (std::max({inputs.size(), raws.size(), request.outputs.size()}) > kMostTensors) {
        fail("a request may have {} inputs and outputs at most", kMostTensors);
      }
    }
    if (!raws.empty() && raws.size() != inputs.size()) {
      fail("the request has {} inputs, but {} raw_input_contents", inputs.size(), raws.size());
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      const InputMessage& input = inputs[i];
      try {
        request.inputs.push_back(
            {input.name, raws.empty() ? from_contents(input) : from_raw(input, raws[i], call.owner)});
      } catch (const Refusal&) {
        throw;
      } catch (const Error& error) {
        fail("input '{}': {}", input.name, error.what());
      }
    }
    return request;
  }

  GrpcAnswer write(const InferResponse& response) {
    if (!response.outcome.ok()) return {response.outcome};
    size_t bytes = 0;
    for (const NamedTensor& output : response.outputs) bytes += output.tensor.byte_size();
    GrpcAnswer answer{.reservation = server_.charge(bytes)};
    constexpr size_t kBytesBesideEachOutput = 256;
    answer.message.reserve(bytes + kBytesBesideEachOutput * response.outputs.size());
    protozero::pbf_writer message(answer.message);
    message.add_string(Response::kModelNameFieldNumber, response.model);
    message.add_string(Response::kModelVersionFieldNumber, response.version);
    message.add_string(Response::kIdFieldNumber, id_);
    for (const auto& [name, tensor] : response.outputs) {
      const std::string_view datatype = datatype_name(tensor.dtype());
      protozero::pbf_writer output(message, Response::kOutputsFieldNumber);
      output.add_string(Response::InferOutputTensor::kNameFieldNumber, name);
      output.add_string(Response::InferOutputTensor::kDatatypeFieldNumber, datatype.data(), datatype.size());
      output.add_packed_int64(Response::InferOutputTensor::kShapeFieldNumber, tensor.shape().begin(),
                              tensor.shape().end());
    }
    for (const NamedTensor& output : response.outputs) {
      std::string scratch;
      const std::string_view raw = raw_of(output.tensor, scratch);
      if (answer.message.size() + raw.size() > INT32_MAX) refuse(Status::kTooLarge, "gRPC cannot carry over 2 GB");
      message.add_bytes(Response::kRawOutputContentsFieldNumber, raw.data(), raw.size());
    }
    return answer;
  }

 private:
  Tensor from_raw(const InputMessage& input, std::string_view raw, std::shared_ptr<const void> owner) {
    if (!input.contents.empty()) fail("it has contents, though the request has raw_input_contents");
    const DType dtype = datatype_named(input.datatype);
    if (dtype == DType::kString) {
      const size_t count = std::min<size_t>(checked_element_count(input.shape), raw.size());
      reservations_.push_back(server_.reserve(count * size_of(dtype) + raw.size()));
    }
    return tensor_from_raw(dtype, input.shape, raw, std::move(owner));
  }

  Tensor from_contents(const InputMessage& input) {
    const DType dtype = datatype_named(input.datatype);
    const auto count = static_cast<size_t>(checked_element_count(input.shape));
    if (count > input.contents.size()) fail("it has fewer elements than its shape {}", to_string(input.shape));
    const size_t bytes =
        dtype == DType::kString ? count * sizeof(uint32_t) + input.contents.size() : count * size_of(dtype);
    reservations_.push_back(server_.reserve(bytes));
    const auto raw = std::make_shared<const std::string>(raw_from_contents(input.contents, dtype, bytes));
    return from_raw({input.name, input.datatype, input.shape}, *raw, raw);
  }

  Server& server_;
  std::string id_;
  std::vector<Reservation> reservations_;
};

}  // namespace

void model_infer(Server& server, const GrpcRequest& request, const GrpcDone& done) {
  const auto inference = std::make_shared<Inference>(server);
  InferRequest parsed;
  try {
    parsed = inference->read(request);
  } catch (const protozero::exception& error) {
    fail("the message is not a ModelInferRequest: {}", error.what());
  }
  server.infer(std::move(parsed), [inference, done](const InferResponse& response) {
    GrpcAnswer answer;
    try {
      answer = inference->write(response);
    } catch (...) {
      answer = {current_failure()};
    }
    done(std::move(answer));
  });
}

}  // namespace strop::serve
