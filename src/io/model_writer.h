#pragma once

#include "graph/model.h"
#include "io/external_data.h"
#include "io/wire.h"

namespace strop {

/// A `ModelProto`. Weights go to `external`, if there is one.
Message encode_model(const Model& model, ExternalLayout* external);

}  // namespace strop
