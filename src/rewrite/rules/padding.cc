// An explicit Pad into the padding of the window that follows.

#include <algorithm>
#include <cmath>

#include "ops/infer.h"
#include "ops/movement.h"
#include "ops/window.h"
#include "rewrite/queries.h"
#include "rewrite/ranges.h"
#include "rewrite/rules/rules.h"

namespace strop {
namespace {

bool is_positive(int64_t amount) { return amount > 0; }

/// All the beginnings, then all the ends. Fails unless `pad` only adds a constant round the spatial axes.
Ints spatial_padding(const Node& pad) {
  if (pad.as<Pad>()->mode != Pad::Mode::kConstant) fail("the padding is not a constant");
  const Ints amounts = to_shape(pad.as<Pad>()->amounts(input_facts(pad)));
  const size_t rank = amounts.size() / 2;
  Ints total;
  for (size_t i = 0; i < amounts.size(); ++i) {
    if (amounts[i] < 0) fail("the Pad crops");
    if (i % rank >= 2) {
      total.push_back(amounts[i]);
    } else if (amounts[i] != 0) {
      fail("the Pad adds samples or channels");
    }
  }
  return total;
}

/// The window's padding with that of `pad` added.
Ints total_padding(const Node& pad, const WindowAttributes& window) {
  using AutoPad = WindowAttributes::AutoPad;
  if (window.auto_pad != AutoPad::kNotSet && window.auto_pad != AutoPad::kValid) fail("the window pads by itself");
  Ints total = spatial_padding(pad);
  if (window.auto_pad == AutoPad::kValid || window.pads.empty()) return total;
  if (window.pads.size() != total.size()) fail("the ranks differ");
  std::ranges::transform(total, window.pads, total.begin(), checked_add);
  return total;
}

double fill_of(const Node& pad) { return pad.as<Pad>()->fill(input_facts(pad)).to_double(); }

Attributes explicit_padding(const Node& node, const Ints& pads) {
  Attributes changes = {{"pads", pads}};
  if (node.attributes.has("auto_pad")) changes.set("auto_pad", std::string("NOTSET"));
  return changes;
}

Rule fold_pad_into_conv() {
  Var x;
  const Pattern pad = whole("Pad", {x}).shared();
  return Rule("fold-pad", Level::kExtended, "Folds a Pad into the Conv or pool that follows, where the results agree")
      .match(whole("Conv", {pad}))
      .require("the Pad adds zeros", [=](const Match& m) { return fill_of(m.node(pad)) == 0; })
      .replace([=](const Match& m, Patch& p) {
        const Ints pads = total_padding(m.node(pad), m.root().as<Conv>()->attributes);
        return p.copy(m.root(), 0, m[x], explicit_padding(m.root(), pads)).output();
      });
}

/// The pads of a ConvTranspose crop its output, to which each zero round the input adds one stride.
Rule fold_pad_into_conv_transpose() {
  Var x;
  const Pattern pad = whole("Pad", {x}).shared();
  return Rule("fold-pad", Level::kExtended, "")
      .match(whole("ConvTranspose", {pad}))
      .require("the Pad adds zeros", [=](const Match& m) { return fill_of(m.node(pad)) == 0; })
      .replace([=](const Match& m, Patch& p) -> Value* {
        const ConvTranspose& conv = *m.root().as<ConvTranspose>();
        const WindowAttributes& window = conv.attributes;
        const Ints added = spatial_padding(m.node(pad));
        Ints crops = window.pads;
        if (window.auto_pad != WindowAttributes::AutoPad::kNotSet || !conv.output_shape.empty() ||
            crops.size() != added.size() || (!window.strides.empty() && window.strides.size() * 2 != added.size())) {
          return p.refuse("the output is not cropped by explicit pads");
        }
        for (size_t i = 0; i < crops.size(); ++i) {
          const int64_t stride = window.strides.empty() ? 1 : window.strides[i % window.strides.size()];
          const int64_t growth = checked_mul(added[i], stride);
          if (growth > crops[i]) return p.refuse("the Pad adds more than is cropped");
          crops[i] -= growth;
        }
        return p.copy(m.root(), 0, m[x], {{"pads", crops}}).output();
      });
}

Rule fold_pad_into_pool() {
  Var x;
  const Pattern pad = whole("Pad", {x}).shared();
  return Rule("fold-pad", Level::kExtended, "")
      .match(op({"AveragePool", "MaxPool"}, {pad}).any_attributes())
      .replace([=](const Match& m, Patch& p) -> Value* {
        const Pool& pool = *m.root().as<Pool>();
        const WindowAttributes& window = pool.attributes;
        const Ints pads = total_padding(m.node(pad), window);
        if (window.ceil_mode || std::ranges::any_of(window.dilations, [](int64_t step) { return step != 1; })) {
          return p.refuse("the window is dilated, or rounds up");
        }
        if (window.kernel.size() * 2 != pads.size()) return nullptr;
        for (size_t i = 0; i < pads.size(); ++i) {
          if (pads[i] >= window.kernel[i % window.kernel.size()]) return p.refuse("a window would hold only padding");
        }
        Attributes changes = explicit_padding(m.root(), pads);
        const double fill = fill_of(m.node(pad));
        if (pool.kind == Pool::Kind::kMax) {
          if (!(fill <= range_of(p, m[x]).low)) return p.refuse("the padding could be the maximum");
        } else {
          if (fill != 0 || (!pool.count_padding && std::ranges::any_of(window.pads, is_positive))) {
            return p.refuse("the two kinds of padding count differently");
          }
          changes.set("count_include_pad", int64_t{1});
        }
        return p.copy(m.root(), 0, m[x], changes).output();
      });
}

}  // namespace

void add_padding(Rules& rules) {
  rules.insert(rules.end(), {fold_pad_into_conv(), fold_pad_into_conv_transpose(), fold_pad_into_pool()});
}

}  // namespace strop
