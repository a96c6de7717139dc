#include "doctor/doctor.h"

#include <filesystem>

#include "cli/commands.h"
#include "cli/options.h"

namespace strop::cli {
namespace {

class DoctorCommand : public Command {
 public:
  DoctorCommand()
      : Command("doctor", "Show what this machine can run, and what to install for the rest",
                {"strop doctor", "strop doctor --json -"}) {}

  ExitStatus run() override {
    const DoctorReport report = doctor(std::filesystem::path(worker_programs().strop[0]).parent_path());
    results_.write(to_text(report), to_json(report));
    return report.passed() ? ExitStatus::kDone : ExitStatus::kCheckFailed;
  }

 private:
  Results results_{*this};
};

}  // namespace

std::unique_ptr<Command> doctor_command() { return std::make_unique<DoctorCommand>(); }

}  // namespace strop::cli
