#include "split/pieces.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/json.h"
#include "base/memory.h"
#include "base/recycling.h"
#include "base/text.h"
#include "graph/copy.h"
#include "io/files.h"
#include "io/onnx.h"
#include "optimize/census.h"

namespace strop {
namespace {

namespace fs = std::filesystem;

struct Manifest {
  std::vector<std::string> files;
  Pieces pieces;
};

Manifest read_manifest(const fs::path& folder) {
  const std::string path = folder / kManifestName;
  const SharedBytes bytes = map_file(path);
  try {
    const Json json = parse_json(bytes.view);
    if (json.at("format") != "strop.split") fail("it is not what 'strop split' writes");
    if (json.at("version") != kReportVersion) {
      fail("it has version {}, and this Strop reads version {}", json.at("version").dump(), kReportVersion);
    }
    const Json& limit = json.at("memory_limit");
    if (!limit.is_null() && !limit.is_number_unsigned()) fail("memory_limit must be a number of bytes, or null");
    Manifest manifest{.pieces = {.inputs = json.at("inputs"),
                                 .outputs = json.at("outputs"),
                                 .memory_limit = limit.is_null() ? 0 : limit.get<size_t>()}};
    for (const Json& piece : json.at("pieces")) {
      const std::string file = piece.at("file");
      if (file != fs::path(file).filename() || !file.ends_with(".onnx"))
        fail("'{}' is no ONNX file in the folder", file);
      manifest.files.push_back(folder / file);
    }
    if (manifest.files.empty()) fail("it lists no piece");
    return manifest;
  } catch (const Json::exception& error) {
    fail("{}: {}", path, error.what());
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
}

/// The first piece's port of that name among `ports`, or null.
const Port* find_port(std::span<const Model> models, std::vector<Port> Graph::*ports, const std::string& name) {
  for (const Model& model : models) {
    const std::vector<Port>& list = *model.graph.*ports;
    if (const auto found = std::ranges::find(list, name, &Port::name); found != list.end()) return &*found;
  }
  return nullptr;
}

class MemoryLimitScope {
 public:
  explicit MemoryLimitScope(size_t bytes) { set_memory_limit(std::min(outer_, bytes)); }
  ~MemoryLimitScope() { set_memory_limit(outer_); }
  MemoryLimitScope(const MemoryLimitScope&) = delete;
  MemoryLimitScope& operator=(const MemoryLimitScope&) = delete;

 private:
  size_t outer_ = memory_limit();
};

void run_piece(const Model& model, std::map<std::string, Tensor>& live, const SessionOptions& options) {
  const Session session(model.clone(), options);
  std::vector<Tensor> inputs;
  for (const Port& port : session.inputs()) inputs.push_back(live[port.name]);
  std::vector<Tensor> outputs = session.run(inputs);
  for (size_t i = 0; i < outputs.size(); ++i) live[session.outputs()[i].name] = std::move(outputs[i]);
}

void release_weights(const Graph& graph) {
  for (const Value* constant : graph.constants()) {
    const Tensor& tensor = constant->fact.value;
    release_pages({reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size()});
  }
}

}  // namespace

bool is_split(const std::string& path) {
  std::error_code ignored;
  return fs::exists(fs::path(path) / kManifestName, ignored);
}

std::vector<std::string> piece_files(const std::string& folder) { return read_manifest(folder).files; }

Pieces read_pieces(const std::string& folder) {
  Manifest manifest = read_manifest(folder);
  for (const std::string& file : manifest.files) {
    release_weights(*manifest.pieces.models.emplace_back(read_model(file)).graph);
  }
  return std::move(manifest.pieces);
}

Model join(const Pieces& pieces) {
  Model whole;
  whole.extra_fields = pieces.models.front().extra_fields;
  std::map<std::string, Value*> named;
  for (const std::string& name : pieces.inputs) {
    const Port* port = find_port(pieces.models, &Graph::input_ports, name);
    if (port == nullptr) fail("no piece takes the input '{}'", name);
    named[name] = whole.graph->add_input(*port);
  }
  for (const Model& model : pieces.models) {
    const Graph& graph = *model.graph;
    ValueMap map;
    for (size_t i = 0; i < graph.inputs().size(); ++i) {
      const std::string& name = graph.input_ports[i].name;
      if (!named.contains(name)) fail("a piece takes '{}', which no piece before it gives", name);
      map[graph.inputs()[i]] = named[name];
    }
    const auto outputs = copy_body(graph, *whole.graph, nullptr, map, [&](NodeInfo& info) {
      for (uint32_t& origin : info.origins) origin += whole.source_nodes.size();
    });
    for (size_t i = 0; i < outputs.size(); ++i) named[graph.output_ports[i].name] = outputs[i];
    whole.source_nodes.insert(whole.source_nodes.end(), model.source_nodes.begin(), model.source_nodes.end());
    whole.ir_version = std::max(whole.ir_version, model.ir_version);
    for (const OpsetImport& opset : model.opsets) {
      if (whole.opset(opset.domain) == 0) whole.opsets.push_back(opset);
    }
    if (whole.functions.empty()) whole.functions = model.clone().functions;
  }
  for (const std::string& name : pieces.outputs) {
    const Port* port = find_port(pieces.models, &Graph::output_ports, name);
    if (port == nullptr) fail("no piece gives the output '{}'", name);
    whole.graph->add_output(*port, named[name]);
  }
  return whole;
}

std::vector<NamedTensor> run_pieces(const Pieces& pieces, std::vector<NamedTensor> inputs,
                                    const std::vector<std::string>& wanted, const SessionOptions& options) {
  for (const std::string& name : wanted) {
    if (find_port(pieces.models, &Graph::output_ports, name) == nullptr) fail("no piece has the output '{}'", name);
  }
  std::map<std::string, Tensor> live;
  for (NamedTensor& input : inputs) live[input.name] = std::move(input.tensor);
  const size_t already_allocated = allocated_bytes();
  for (size_t i = 0; i < pieces.models.size(); ++i) {
    try {
      // The pages of the piece's file are resident too, though they are not allocated.
      const size_t left =
          pieces.memory_limit - std::min(pieces.memory_limit, take_census(pieces.models[i]).weight_bytes);
      const MemoryLimitScope scope(pieces.memory_limit > 0 ? already_allocated + std::min(left, memory_limit())
                                                           : SIZE_MAX);
      run_piece(pieces.models[i], live, options);
    } catch (const Error& error) {
      const std::string limit = format_bytes(static_cast<double>(pieces.memory_limit));
      fail("piece {}{}: {}", i, pieces.memory_limit > 0 ? ", under the split's limit of " + limit : "", error.what());
    }
    release_weights(*pieces.models[i].graph);
    const auto later = std::span(pieces.models).subspan(i + 1);
    std::erase_if(live, [&](const auto& entry) {
      return std::ranges::count(wanted, entry.first) == 0 &&
             find_port(later, &Graph::input_ports, entry.first) == nullptr;
    });
    release_free_memory();
  }
  std::vector<NamedTensor> outputs;
  for (const std::string& name : wanted) outputs.push_back({name, live[name]});
  return outputs;
}

}  // namespace strop
