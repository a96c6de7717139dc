#pragma once

#include "measure/device_report.h"
#include "runtime/partition.h"

namespace strop {

/// The copies between the host and the device that a run of the model's `placements` makes.
std::vector<DeviceReport::Copy> list_copies(const Model& model, const std::vector<Placement>& placements);

/// Absent unless the shape is static.
std::optional<double> static_bytes_of(const Value& value);

/// The name of the user's node that `node` is built round.
std::string users_name(const Model& model, const Node& node);

}  // namespace strop
