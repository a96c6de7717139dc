#include "io/onnx.h"

#include <filesystem>
#include <limits>

#include "base/log.h"
#include "io/file_kind.h"
#include "io/model_reader.h"
#include "io/model_writer.h"

namespace strop {
namespace {

namespace fs = std::filesystem;

/// Protobuf's own libraries read no more.
constexpr size_t kMaxMessageBytes = std::numeric_limits<int32_t>::max();

Model decode_file(const std::string& name, std::string_view bytes, const TensorSource& source) {
  try {
    return decode_model(bytes, source);
  } catch (const WireError& error) {
    fail_on_file(name, bytes, "an ONNX model", error.what());
  } catch (const Error& error) {
    fail("cannot load '{}': {}", name, error.what());
  }
}

void stage(const Message& message, AtomicFile& file) {
  message.write_to([&](std::string_view bytes) { file.write(bytes); });
  file.close();
}

void stage(const ExternalLayout& layout, AtomicFile& file) {
  layout.write_to(file);
  file.close();
}

Message encode_with(const Model& model, ExternalLayout& layout) {
  Message message = encode_model(model, &layout);
  if (message.size() > kMaxMessageBytes) fail("the model is over 2 GB even without its weights");
  return message;
}

/// Two renames are not one atomic step, and between them the old model would meet the new weights. So the model first
/// moves to a spare name of the new weights, which is removed once both files are in place.
void replace_both(const Model& model, const std::string& path, const ExternalLayout& layout, AtomicFile& model_file,
                  AtomicFile& data_file) {
  const fs::path spare_name = fs::path(data_file.temporary_path()).filename().replace_extension(".data");
  const fs::path spare_path = fs::path(path).replace_filename(spare_name);
  AtomicFile interim(path);
  ExternalLayout spare_layout(spare_name);
  stage(encode_with(model, spare_layout), interim);

  std::error_code error;
  fs::create_hard_link(data_file.temporary_path(), spare_path, error);
  if (error) {  // Not every file system has hard links.
    AtomicFile copy(spare_path);
    stage(layout, copy);
    copy.commit();
  }
  interim.commit();
  data_file.commit();
  model_file.commit();
  fs::remove(spare_path, error);
}

void write_with_external_data(const Model& model, const std::string& path) {
  const std::string data_path = path + ".data";
  ExternalLayout layout(fs::path(data_path).filename());
  AtomicFile model_file(path);
  stage(encode_with(model, layout), model_file);
  if (layout.empty()) return model_file.commit();
  if (model_file.temporary_path().empty()) fail("cannot write '{}': external data needs a regular file", path);

  AtomicFile data_file(data_path);
  stage(layout, data_file);
  std::error_code ignored;
  if (fs::is_regular_file(data_path, ignored)) return replace_both(model, path, layout, model_file, data_file);
  data_file.commit();
  model_file.commit();
}

}  // namespace

Model read_model(const std::string& path) {
  ExternalFiles external(path);
  return read_model(path, external);
}

Model read_model(const std::string& path, ExternalFiles& external) {
  const SharedBytes file = map_file(path);
  Model model = decode_file(path, file.view, {file.owner, &external});
  model.path = fs::absolute(path).lexically_normal();
  return model;
}

Model parse_model(std::string_view bytes, std::shared_ptr<const void> owner) {
  return decode_file("<bytes>", bytes, {std::move(owner)});
}

void write_model(const Model& model, const std::string& path, const WriteOptions& options) {
  if (!options.external_data) {
    const Message message = encode_model(model, nullptr);
    if (message.size() <= kMaxMessageBytes) {
      AtomicFile file(path);
      stage(message, file);
      return file.commit();
    }
    log(LogLevel::kWarning, "the model is over 2 GB, so its weights go to '{}.data'", path);
  }
  write_with_external_data(model, path);
}

std::string serialize_model(const Model& model) {
  const Message message = encode_model(model, nullptr);
  if (message.size() > kMaxMessageBytes) fail("the model is over 2 GB, so it must be written to a file");
  return message.to_string();
}

}  // namespace strop
