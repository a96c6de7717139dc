#include "measure/run.h"

#include "cli/commands.h"
#include "cli/options.h"
#include "io/tensor_files.h"

namespace strop::cli {
namespace {

class RunCommand : public Command {
 public:
  RunCommand()
      : Command(
            "run", "Run a model once, and summarise or save its outputs",
            {"strop run model.onnx --input ids=ids.npy --input mask=mask.npy --save outputs.npz",
             "strop run model.onnx --input test_data_set_0", "strop run pieces --input cat.jpg",
             "strop run resnet.onnx --input cat.jpg --image-mean 0.485,0.456,0.406 --image-std 0.229,0.224,0.225"}) {
    add_workload_options(*this, workload_);
    repeated("--output", "NAME", "Give this tensor, which may be an intermediate one, in place of the outputs",
             into(outputs_));
    option("--save", "PATH", "Write the outputs to a .npz, a .npy, a .pb, or a folder of .pb files", into(save_path_));
  }

  ExitStatus run() override {
    const RunReport report = strop::run(workload_, outputs_);
    if (!save_path_.empty()) write_tensors(save_path_, report.outputs);
    results_.write(to_text(report), to_json(report));
    return ExitStatus::kDone;
  }

 private:
  Workload workload_;
  std::vector<std::string> outputs_;
  std::string save_path_;
  Results results_{*this};
};

}  // namespace

std::unique_ptr<Command> run_command() { return std::make_unique<RunCommand>(); }

}  // namespace strop::cli
