#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/trace.h"
#include "graph/graph.h"

namespace strop {

/// A node's inputs, as facts or as tensors.
template <typename T>
class Operands {
 public:
  Operands(std::span<const T* const> list) : list_(list) {}     // NOLINT(google-explicit-constructor)
  Operands(const std::vector<const T*>& list) : list_(list) {}  // NOLINT(google-explicit-constructor)

  size_t size() const { return list_.size(); }
  bool has(size_t i) const { return i < list_.size() && list_[i] != nullptr; }
  /// Fails if the input was left out.
  const T& operator[](size_t i) const {
    if (!has(i)) fail("input {} is required", i);
    return *list_[i];
  }

 private:
  std::span<const T* const> list_;
};

using Facts = Operands<Fact>;

/// Runs the bodies of a control-flow node, with the outer values that they read already bound.
class SubgraphRunner {
 public:
  virtual ~SubgraphRunner() = default;
  /// Fails unless there is one argument for each input of `body`.
  virtual std::vector<Tensor> run(const Graph& body, std::vector<Tensor> arguments) = 0;
};

/// One run of a reference kernel. `infer` has accepted these very inputs, and they are aligned. An empty optional
/// counts as left out.
struct Call {
  Operands<Tensor> in;
  /// One for each output that the node lists, wanted or not. Where `infer` gave the whole shape, the tensor is
  /// allocated and uninitialised. The kernel fills it or replaces it, with an input if it likes.
  std::span<Tensor> out;
  SubgraphRunner* subgraphs = nullptr;
};

/// What an ONNX operator means. A definition reads the node's attributes once, in its constructor, and that is the only
/// place where differences between opsets live. It is immutable, and owns any tensor that it keeps.
class Operator {
 public:
  virtual ~Operator() = default;

  /// Works out the outputs' types, then their shapes, then any symbolic elements, and fails on inputs that are
  /// provably wrong. It may stop early by throwing `Unknown`.
  ///
  /// It runs on symbols when a model loads, and again on constants before anything runs, so it is the one place that
  /// checks operands: a kernel trusts their types, ranks and sizes, and checks only indices that come from data.
  /// Nodes with subgraphs are the exception, and are inferred only at load. `out` is never empty.
  virtual void infer(Facts in, std::span<Fact> out) const = 0;

  /// The plain implementation that folds constants, judges fast kernels and runs what has none. It computes in double
  /// or int64. It is not called where every output is allocated and empty.
  virtual void reference(const Call& call) const = 0;

  /// For static shapes. By default, one FLOP for each output element and one pass over every operand.
  virtual Cost cost(Facts in, std::span<const Fact> out) const;

  /// Bit `i` is set if the value of input `i` decides an output's shape, or if `infer` needs it for another reason.
  uint32_t sizing_inputs = 0;
  /// The shapes are known only once the kernel has run, or an operand is a container or an optional.
  bool data_dependent = false;
  /// Two runs on the same inputs may differ.
  bool random = false;
  /// Only the inputs' shapes and types are read, and `infer` gives the outputs' values.
  bool reads_only_shapes = false;
};

/// Operator definitions by domain, name and opset.
class Registry {
 public:
  using Factory = std::shared_ptr<const Operator> (*)(const Node&);

  struct Entry {
    std::string_view domain;
    std::string_view op_type;
    /// The first opset that this definition serves. A later entry of the same name takes over from its own.
    int since;
    Factory make;
  };

  /// Registers `T(node, kArguments...)`. An ONNX operator is registered from the first opset that has it.
  template <typename T, auto... kArguments>
  void add(std::string_view op_type, int since = 1, std::string_view domain = {}) {
    entries_.push_back({domain, op_type, since, [](const Node& node) {
                          return share(new T(node, kArguments...));  // Not make_shared, which is slow to compile.
                        }});
  }

  /// Everything that Strop defines.
  static const Registry& standard();
  const Entry* find(std::string_view domain, std::string_view op_type, int version) const;
  /// Sorted by domain, name and opset.
  std::span<const Entry> entries() const { return entries_; }

 private:
  static std::shared_ptr<const Operator> share(const Operator* op);

  std::vector<Entry> entries_;
};

/// The newest opset of the default domain whose meaning Strop knows.
inline constexpr int kNewestOpset = 29;

inline constexpr std::string_view kMlDomain = "ai.onnx.ml";
inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";
/// Fused operators that only back ends see. They never reach a file.
inline constexpr std::string_view kStropDomain = "strop";

// Checks that most definitions share. Each passes while the type is unknown.
void require_numeric(const Fact& fact);
void require_float(const Fact& fact);
void require_integer(const Fact& fact);
void require_dtype(const Fact& fact, DType dtype);
/// Neither a sequence nor a map.
void require_tensor(const Fact& fact);
void require_same_dtype(const Fact& a, const Fact& b);
/// `what` names the operand in the message. Throws `Unknown` while the rank is unknown.
void require_rank(const Fact& fact, size_t rank, std::string_view what);
void require_shape(const Fact& fact, const Dims& dims, std::string_view what);
/// Whether `fact` can be broadcast to `dims` without changing them.
void require_broadcasts_to(const Fact& fact, const Dims& dims, std::string_view what);

}  // namespace strop
