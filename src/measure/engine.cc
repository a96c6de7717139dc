#include "measure/engine.h"

#include <algorithm>

#include "base/limits.h"
#include "session/recipe.h"

namespace strop {

Feed make_feed(const Workload& workload) {
  const Model model = workload.model.read();
  InputRequest request = workload.inputs;
  std::vector<std::string> images = read_input_files(model, workload.files, request);
  Inputs inputs = make_inputs(model, request);

  Feed feed{.setup = {.model = workload.model.name,
                      .device = workload.engine.device,
                      .precision = describe_precisions(workload.engine),
                      .threads = workload.engine.threads > 0 ? workload.engine.threads : available_cores(),
                      .instruction_set = cpu_instruction_set(),
                      .assumed = inputs.assumed,
                      .seed = workload.inputs.seed,
                      .images = std::move(images)}};
  for (size_t i = 0; i < inputs.tensors.size(); ++i) {
    const Tensor& tensor = inputs.tensors[i];
    if (!tensor) continue;
    const std::string& name = model.graph->input_ports[i].name;
    feed.setup.inputs.push_back({name, tensor.dtype(), tensor.shape(), std::ranges::count(inputs.generated, name) > 0});
    feed.inputs.push_back({name, tensor});
  }
  return feed;
}

}  // namespace strop
