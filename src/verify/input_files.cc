#include "verify/input_files.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "io/tensor_files.h"

namespace strop {
namespace {

class InputReader {
 public:
  InputReader(const Model& model, const ImageOptions& image, InputRequest& request)
      : model_(model), image_(image), request_(request) {
    for (const Port& port : ports()) {
      if (!port.default_value) required_.push_back(&port);
    }
  }

  void read(const std::string& source) {
    // Names and paths may both hold '=', so the model's names decide where to split.
    const Port* named = nullptr;
    for (const Port& port : ports()) {
      if (source.starts_with(port.name + "=") && (!named || port.name.size() > named->name.size())) named = &port;
    }
    std::error_code ignored;
    if (named != nullptr) {
      read_one(*named, source.substr(named->name.size() + 1));
    } else if (source.find('=') != std::string::npos && !std::filesystem::exists(source, ignored)) {
      fail("the model has no input '{}': its inputs are {}", source.substr(0, source.find('=')), input_names());
    } else if (is_image_path(source)) {
      read_one(only_input(source), source);
    } else {
      read_several(source, std::filesystem::is_directory(source, ignored));
    }
  }

  std::vector<std::string> notes;

 private:
  const std::vector<Port>& ports() const { return model_.graph->input_ports; }

  std::string input_names() const {
    std::string names;
    for (const Port* port : required_) names += fmt::format("{}'{}'", names.empty() ? "" : ", ", port->name);
    return names.empty() ? "none" : names;
  }

  const Port& only_input(const std::string& path) const {
    if (required_.size() != 1)
      fail("say which input '{}' is for, as NAME=FILE: the model's inputs are {}", path, input_names());
    return *required_[0];
  }

  void read_one(const Port& port, const std::string& path) {
    if (!is_image_path(path)) return give(port, read_tensor(path), path);
    Model sized = model_.clone();
    fix_input_shapes(sized, request_.sizes);
    ImageInput image = read_image(path, sized.graph->input_ports[&port - ports().data()].declared, image_);
    notes.push_back(path + ": " + image.description);
    give(port, std::move(image.tensor), path);
  }

  void read_several(const std::string& path, bool is_data_set) {
    const std::vector<NamedTensor> tensors = read_tensors(path);
    for (size_t i = 0; i < tensors.size(); ++i) {
      const auto& [name, tensor] = tensors[i];
      if (const auto port = std::ranges::find(ports(), name, &Port::name); port != ports().end()) {
        give(*port, tensor, path);
      } else if (is_data_set) {  // Published data sets are in order, but often misnamed.
        if (i >= required_.size())
          fail("'{}' has {} inputs, but the model takes {}", path, tensors.size(), required_.size());
        give(*required_[i], tensor, path);
      } else if (tensors.size() == 1) {
        give(only_input(path), tensor, path);
      } else {
        fail("'{}' holds '{}', which is not an input: the model's inputs are {}", path, name, input_names());
      }
    }
  }

  void give(const Port& port, Tensor tensor, const std::string& path) {
    if (std::ranges::count(request_.given, port.name, &NamedTensor::name) > 0)
      fail("input '{}' is given twice", port.name);
    try {
      tensor = convert_for_port(tensor, port);
    } catch (const Error& error) {
      fail("input '{}' from '{}': {}", port.name, path, error.what());
    }
    request_.given.push_back({port.name, std::move(tensor)});
  }

  const Model& model_;
  const ImageOptions& image_;
  InputRequest& request_;
  /// The inputs that have no default.
  std::vector<const Port*> required_;
};

}  // namespace

std::vector<std::string> read_input_files(const Model& model, const InputFiles& files, InputRequest& request) {
  InputReader reader(model, files.image, request);
  for (const std::string& source : files.sources) reader.read(source);
  return std::move(reader.notes);
}

}  // namespace strop
