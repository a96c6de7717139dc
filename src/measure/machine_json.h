#pragma once

#include "measure/json.h"
#include "measure/machine.h"

namespace strop {

inline Json machine_json(const Machine& machine) {
  return {{"cpu", machine.cpu},
          {"logical_cpus", machine.logical_cpus},
          {"available_cores", machine.available_cores},
          {"memory_bytes", machine.memory_bytes},
          {"system", machine.system},
          {"compiler", machine.compiler},
          {"governor", machine.governor.empty() ? Json() : Json(machine.governor)},
          {"quota_cores", or_null(machine.quota_cores)}};
}

}  // namespace strop
