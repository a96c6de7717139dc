#include "quantize/samples.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <map>
#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "io/files.h"
#include "io/numpy.h"
#include "io/tensor_files.h"
#include "verify/probe.h"
#include "verify/random.h"

namespace strop::quant {
namespace {

namespace fs = std::filesystem;

constexpr size_t kGeneratedSamples = 8;
// These bound the outputs that are kept in memory.
constexpr size_t kMostSearched = 128;
constexpr size_t kMostHeldOut = 1000;

const Port& port_for(const std::string& name, bool is_alone, const std::vector<Port>& ports) {
  if (const auto port = std::ranges::find(ports, name, &Port::name); port != ports.end()) return *port;
  std::vector<const Port*> required;
  std::string names;
  for (const Port& port : ports) {
    if (port.default_value) continue;
    required.push_back(&port);
    names += fmt::format("{}'{}'", names.empty() ? "" : ", ", port.name);
  }
  if (is_alone && required.size() == 1) return *required[0];
  if (name.empty()) fail("it holds one unnamed array, but the model's inputs are {}", names);
  fail("it holds '{}', but the model's inputs are {}", name, names);
}

Tensor fit(const Tensor& given, const Port& port) {
  Tensor tensor = convert_for_port(convert_float(given, port.declared.dtype), port);
  if (has_nan(tensor)) fail("input '{}' holds a NaN", port.name);
  if (!port.declared.shape || port.declared.rank() != tensor.rank() + 1) return tensor;
  Shape batch = tensor.shape();
  batch.insert(batch.begin(), 1);
  return tensor.reshaped(std::move(batch));
}

Samples open_folder(const std::string& folder, const Model& model, const ImageOptions& image,
                    const SizeOptions& sizes) {
  const auto paths = std::make_shared<std::vector<std::string>>();
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    const fs::path& path = entry.path();
    const bool holds_tensors = path.extension() == ".npy" || path.extension() == ".npz" || path.extension() == ".pb";
    const bool is_hidden = path.filename().string().starts_with('.');
    if (!entry.is_directory() && !is_hidden && (holds_tensors || is_image_path(path.string()))) paths->push_back(path);
  }
  if (paths->empty()) fail("it holds no .npy, .npz, .pb, PNG or JPEG file");
  std::ranges::sort(*paths);
  Model sized = model.clone();
  fix_input_shapes(sized, sizes);
  return {.count = paths->size(),
          .read = [paths, image, ports = sized.graph->input_ports](size_t index) -> std::vector<NamedTensor> {
            const std::string& path = (*paths)[index];
            if (!is_image_path(path)) return read_tensors(path);
            return {{"", read_image(path, port_for("", true, ports).declared, image).tensor}};
          },
          .name = [paths](size_t index) { return fmt::format("sample '{}'", (*paths)[index]); }};
}

using File = std::shared_ptr<std::FILE>;

File checked(std::FILE* file) {
  if (file == nullptr) fail("{}", std::strerror(errno));
  return {file, [](std::FILE* open) { std::fclose(open); }};
}

/// One input's samples, which stay on the disk.
class Stack {
 public:
  Stack(File file, const Port& port) : file_(std::move(file)), size_(size_of(file_)), rows_(read(0, kLongestHeader)) {
    const Fact& declared = port.declared;
    drops_axis_ = declared.shape && declared.rank() < rows_.shape.size();
    if (!drops_axis_ && declared.shape && declared.dim(0).is_constant())
      batch_ = std::max<int64_t>(declared.dim(0).value(), 1);
    if (count() == 0) fail("'{}' has {}, but a sample takes {}", port.name, plural(rows_.shape[0], "row"), batch_);
    sample_bytes_ = (size_ - rows_.offset) / rows_.shape[0] * batch_;
  }

  size_t count() const { return rows_.shape[0] / batch_; }

  Tensor get(size_t index) const {
    const Tensor tensor = rows_.decode(read(rows_.offset + index * sample_bytes_, sample_bytes_), batch_);
    return drops_axis_ ? tensor.reshaped({tensor.shape().begin() + 1, tensor.shape().end()}) : tensor;
  }

 private:
  static constexpr size_t kLongestHeader = 1 << 16;

  static size_t size_of(const File& file) {
    if (std::fseek(file.get(), 0, SEEK_END) != 0) fail("{}", std::strerror(errno));
    return std::ftell(file.get());
  }

  std::string read(size_t offset, size_t most) const {
    std::string bytes(std::min(most, size_ - offset), '\0');
    if (pread(fileno(file_.get()), bytes.data(), bytes.size(), static_cast<off_t>(offset)) != std::ssize(bytes))
      fail("its file is cut short");
    return bytes;
  }

  File file_;
  size_t size_;
  NpyRows rows_;
  int64_t batch_ = 1;
  bool drops_axis_ = false;
  size_t sample_bytes_ = 0;
};

Samples open_stacks(const std::string& path, const std::vector<Port>& ports) {
  std::map<std::string, File> files;
  if (path.ends_with(".npy")) {
    files[""] = checked(std::fopen(path.c_str(), "rb"));
  } else {
    // A compressed array can only be read from its start, so each is unpacked into a temporary file.
    stream_npz(path, [&](const std::string& name, std::string_view part) {
      File& file = files[name];
      if (!file) file = checked(std::tmpfile());
      if (std::fwrite(part.data(), 1, part.size(), file.get()) != part.size())
        fail("cannot unpack it into a temporary file: {}", std::strerror(errno));
    });
  }
  if (files.empty()) fail("it holds no array");
  std::vector<std::pair<std::string, Stack>> stacks;
  for (const auto& [name, file] : files) {
    const Stack& stack = stacks.emplace_back(name, Stack(file, port_for(name, files.size() == 1, ports))).second;
    if (const auto& [first_name, first] = stacks[0]; stack.count() != first.count())
      fail("'{}' has {}, but '{}' has {}", first_name, plural(first.count(), "sample"), name, stack.count());
  }
  return {.count = stacks[0].second.count(),
          .read =
              [stacks](size_t index) {
                std::vector<NamedTensor> tensors;
                for (const auto& [name, stack] : stacks) tensors.push_back({name, stack.get(index)});
                return tensors;
              },
          .name = [path](size_t index) { return fmt::format("sample {} of '{}'", index, path); }};
}

}  // namespace

void Samples::blame(size_t index, std::string_view cause) const {
  fail("{}: {}", name ? name(index) : fmt::format("sample {}", index), cause);
}

std::vector<NamedTensor> Samples::get(size_t index, const std::vector<Port>& ports) const {
  try {
    std::vector<NamedTensor> tensors = read(index);
    for (NamedTensor& given : tensors) {
      const Port& port = port_for(given.name, tensors.size() == 1, ports);
      given = {port.name, fit(given.tensor, port)};
    }
    return tensors;
  } catch (const Error& error) {
    blame(index, error.what());
  }
}

std::vector<Tensor> Samples::run(const Session& session, size_t index) const {
  const std::vector<NamedTensor> inputs = get(index, session.inputs());
  try {
    return session.run(inputs);
  } catch (const Error& error) {
    blame(index, error.what());
  }
}

Samples open_samples(const std::string& path, const Model& model, const ImageOptions& image, const SizeOptions& sizes) {
  try {
    if (!fs::exists(path)) fail("there is no such file or folder");
    if (fs::is_directory(path)) return open_folder(path, model, image, sizes);
    if (!path.ends_with(".npz") && !path.ends_with(".npy")) fail("it is not a folder, a .npz or a .npy");
    return open_stacks(path, model.graph->input_ports);
  } catch (const std::runtime_error& error) {
    fail("cannot read samples from '{}': {}", path, error.what());
  }
}

Samples generate_samples(const Model& model, const SizeOptions& sizes, uint64_t seed) {
  std::vector<std::vector<NamedTensor>> all(kGeneratedSamples);
  for (std::vector<NamedTensor>& sample : all) {
    const Inputs inputs = make_inputs(model, {.sizes = sizes, .seed = seed++});
    for (size_t i = 0; i < inputs.tensors.size(); ++i) {
      if (inputs.tensors[i]) sample.push_back({model.graph->input_ports[i].name, inputs.tensors[i]});
    }
  }
  return {.count = all.size(), .read = [all](size_t index) { return all[index]; }, .are_generated = true};
}

Ints read_labels(const std::string& path) {
  if (path.ends_with(".npy") || path.ends_with(".npz"))
    return convert_losslessly(read_tensor(path), DType::kI64).to_ints();
  const SharedBytes file = map_file(path);
  constexpr std::string_view kSpace = " \t\r\n";
  Ints labels;
  for (size_t at = 0; (at = file.view.find_first_not_of(kSpace, at)) != file.view.npos;) {
    const std::string_view word = file.view.substr(at, file.view.find_first_of(kSpace, at) - at);
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), labels.emplace_back());
    if (error != std::errc() || end != word.data() + word.size())
      fail("label {} of '{}' is '{}', which is not a whole number", labels.size() - 1, path, word.substr(0, 40));
    at += word.size();
  }
  if (labels.empty()) fail("'{}' holds no labels", path);
  return labels;
}

Split split_samples(size_t count, const SplitRequest& request) {
  const bool needs_others = request.calibrates || request.searches;
  const size_t held = request.held_out.value_or(std::min(needs_others ? (count + 3) / 4 : count, kMostHeldOut));
  if (held + (needs_others ? 1 : 0) > count)
    fail("the data has {}, which is too few to hold {} out for the check", plural(count, "sample"), held);
  std::vector<size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  Random random(request.seed);
  for (size_t left = request.held_out ? count - held : count; left > 1; --left)
    std::swap(order[left - 1], order[random.below(static_cast<int64_t>(left))]);

  Split split{.held_out = {order.end() - held, order.end()}};
  order.resize(count - held);
  if (request.searches) {
    const size_t searched = std::min(request.calibrates ? (order.size() + 2) / 3 : order.size(), kMostSearched);
    split.search = {order.end() - searched, order.end()};
    if (order.size() > searched) {
      order.resize(order.size() - searched);
      const size_t borrowed = request.search_counts ? std::min(order.size(), kMostSearched - searched) : 0;
      split.search.insert(split.search.end(), order.begin(), order.begin() + borrowed);
    }
  }
  if (request.calibrates) split.calibration = std::move(order);
  return split;
}

}  // namespace strop::quant
