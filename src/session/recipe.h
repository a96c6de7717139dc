#pragma once

#include <string>

#include "session/session.h"

namespace strop {

// A recipe is a small file that holds the options which `strop tune` chose for one model.

/// Tells models apart by their nodes and by the start of each constant, without reading all the weights.
std::string fingerprint(const Model& model);

/// `note` is for people, and says what was measured.
void write_recipe(const std::string& path, const Model& model, const SessionOptions& options, std::string_view note);

/// `options` with the recipe's device and precisions, and its threads unless `options` sets them. Fails unless the
/// recipe was made for `model`.
SessionOptions with_recipe(const std::string& path, const Model& model, SessionOptions options = {});

/// Every precision that `options` names, such as `f32 and i16`.
std::string describe_precisions(const SessionOptions& options);

}  // namespace strop
