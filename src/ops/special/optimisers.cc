// One step of a training optimiser.

#include <array>
#include <cmath>

#include "ops/special/shared.h"
#include "ops/tensor/shared.h"

namespace strop {
namespace {

constexpr std::string_view kTrainingDomain = "ai.onnx.preview.training";

/// The inputs are the learning rate and the number of steps so far, then all parameters, all their gradients, and all
/// of each kind of state. The outputs are the new parameters and states.
struct Optimiser : Operator {
  /// One element of a parameter, and of each of its states.
  using Element = std::array<double, 3>;

  Optimiser(const Node& node, size_t states)
      : outputs_each(1 + states), weight_decay(node.attributes.number("norm_coefficient", 0)) {}

  virtual void update(double rate, double steps, double gradient, Element& element) const = 0;

  /// The input that output `i` is the new value of.
  static size_t source(size_t i, size_t parameters) { return 2 + i + (i < parameters ? 0 : parameters); }

  void infer(Facts in, std::span<Fact> out) const override {
    const size_t parameters = out.size() / outputs_each;
    if (out.size() % outputs_each != 0 || in.size() != 2 + parameters + out.size()) {
      fail("{} inputs do not fit {} outputs", in.size(), out.size());
    }
    for (size_t i = 0; i < in.size(); ++i) require_numeric(in[i]);
    require_one_element(in[0], "the learning rate");
    require_one_element(in[1], "the number of steps");
    for (size_t i = 0; i < out.size(); ++i) out[i] = in[source(i, parameters)].type();
    for (size_t i = parameters; 2 + i < in.size(); ++i) {
      require_shape(in[2 + i], in[2 + i % parameters].dims(), "a gradient or a state");
    }
  }

  void reference(const Call& call) const override {
    const size_t parameters = call.out.size() / outputs_each;
    const double rate = call.in[0].to_double();
    const double steps = call.in[1].to_double();
    for (size_t p = 0; p < parameters; ++p) {
      const std::vector<double> gradients = call.in[2 + parameters + p].to_doubles();
      std::vector<std::vector<double>> values;
      for (size_t k = 0; k < outputs_each; ++k) {
        values.push_back(call.in[source(k * parameters + p, parameters)].to_doubles());
      }
      for (size_t i = 0; i < gradients.size(); ++i) {
        Element element{};
        for (size_t k = 0; k < outputs_each; ++k) element[k] = values[k][i];
        update(rate, steps, gradients[i] + weight_decay * element[0], element);
        for (size_t k = 0; k < outputs_each; ++k) values[k][i] = element[k];
      }
      for (size_t k = 0; k < outputs_each; ++k) call.out[k * parameters + p].assign(values[k]);
    }
  }

  size_t outputs_each;
  double weight_decay;
};

struct Momentum : Optimiser {
  explicit Momentum(const Node& node)
      : Optimiser(node, 1),
        alpha(node.attributes.get<float>("alpha")),
        beta(node.attributes.get<float>("beta")),
        nesterov(node.attributes.choice("mode", {"standard", "nesterov"}) == 1) {}

  void update(double rate, double steps, double gradient, Element& element) const override {
    auto& [x, velocity, unused] = element;
    velocity = alpha * velocity + (steps > 0 ? beta : 1) * gradient;
    x -= rate * (nesterov ? gradient + alpha * velocity : velocity);
  }

  double alpha;
  double beta;
  bool nesterov;
};

struct Adagrad : Optimiser {
  explicit Adagrad(const Node& node)
      : Optimiser(node, 1),
        rate_decay(node.attributes.number("decay_factor", 0)),
        epsilon(node.attributes.number("epsilon", 1e-6F)) {}

  void update(double rate, double steps, double gradient, Element& element) const override {
    auto& [x, squares, unused] = element;
    squares += gradient * gradient;
    x -= rate / (1 + steps * rate_decay) * gradient / (std::sqrt(squares) + epsilon);
  }

  double rate_decay;
  double epsilon;
};

struct Adam : Optimiser {
  explicit Adam(const Node& node)
      : Optimiser(node, 2),
        alpha(node.attributes.number("alpha", 0.9F)),
        beta(node.attributes.number("beta", 0.999F)),
        epsilon(node.attributes.number("epsilon", 1e-6F)),
        final_decay(node.attributes.number("norm_coefficient_post", 0)) {}

  void update(double rate, double steps, double gradient, Element& element) const override {
    auto& [x, mean, mean_square] = element;
    mean = std::lerp(gradient, mean, alpha);
    mean_square = std::lerp(gradient * gradient, mean_square, beta);
    if (steps > 0) rate *= std::sqrt(1 - std::pow(beta, steps)) / (1 - std::pow(alpha, steps));
    x = (1 - final_decay) * (x - rate * mean / (std::sqrt(mean_square) + epsilon));
  }

  double alpha;
  double beta;
  double epsilon;
  double final_decay;
};

}  // namespace

void register_optimisers(Registry& registry) {
  registry.add<Momentum>("Momentum", 1, kTrainingDomain);
  registry.add<Adagrad>("Adagrad", 1, kTrainingDomain);
  registry.add<Adam>("Adam", 1, kTrainingDomain);
}

}  // namespace strop
