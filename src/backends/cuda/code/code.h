#pragma once

#include <fmt/core.h>

#include <functional>
#include <map>
#include <span>
#include <string>

#include "backends/cuda/code/index.h"
#include "backends/cuda/schedule.h"
#include "backends/view.h"

namespace strop::cuda {

/// A number in generated code: a name or a literal. A 16-bit float is one of type f32.
struct Scalar {
  std::string text;
  DType dtype = DType::kF32;
};

inline bool is_half(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }
/// The type that elements of `dtype` are computed in.
inline DType working_type(DType dtype) { return is_half(dtype) ? DType::kF32 : dtype; }
/// The type's name in a kernel. It is empty for one that kernels do not have.
std::string_view type_name(DType dtype);
Scalar literal(double value, DType dtype = DType::kF32);
/// Of a tensor with one element.
Scalar literal(const Tensor& value);
/// A size, stride or offset as text. Numbers that follow from shapes must be written through this, and only where a
/// variable could stand, so that one kernel can serve a range of shapes.
std::string number(int64_t value);

/// Writes one kernel, as the member functions of a struct `Op` whose fields are the buffers' addresses. The kernel
/// calls `run()`. A hand-written template from `kernels/` takes the struct, and calls its other functions.
///
/// What has been computed or loaded in the scopes that are open is not written again. So text that is given to `let`
/// must mean the same wherever it stands in them, and a kernel does not load what it has stored.
class Code {
 public:
  explicit Code(const std::vector<Buffer>& buffers) : buffers_(buffers) {}

  /// Such as `product.cuh`. `prelude.cuh` is always there.
  void include(std::string_view header);
  /// A declaration in the struct.
  void member(std::string_view text);
  /// A const member function, from a signature such as `void run()`.
  void function(std::string_view signature, const std::function<void()>& body);
  /// A statement with braces, from a head such as `if (a)`.
  void block(std::string_view head, const std::function<void()>& body);
  /// A loop over `first`, `first + step` and so on, below `count`.
  void loop(int64_t count, const std::function<void(const Index&)>& body, std::string_view first = "0",
            int64_t step = 1);
  /// Runs `body` for each index below `count`, one to a thread, and returns the geometry for that.
  Geometry for_each_thread(int64_t count, const std::function<void(const Index&)>& body);
  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    add_line(fmt::format(format, std::forward<Args>(args)...));
  }

  /// Names an expression, converted to the working type of `dtype` as C++ converts.
  Scalar let(DType dtype, const std::string& expression);
  /// Declares a variable that statements may change, and returns its name.
  std::string variable(DType dtype, std::string_view initial);
  /// Converts as ONNX's Cast does, so a 16-bit float is rounded.
  Scalar convert(const Scalar& value, DType dtype);
  std::string text(const Index& index);
  /// An index from an expression, which lies from 0 to `count - 1` wherever the index is used.
  Index index(const std::string& expression, int64_t count);
  /// The condition that `index` is from 0 to `count - 1`. It is empty where that always holds, as is any condition.
  std::string within(const Index& index, int64_t count);
  std::string both(const std::string& a, const std::string& b);
  /// `condition ? compute() : otherwise`. Where the condition is false, `compute` touches no memory.
  Scalar when(const std::string& condition, const std::function<Scalar()>& compute, const Scalar& otherwise);
  /// Unless `condition` holds, reports `value` to a buffer from `Planner::fault`.
  void require(const std::string& condition, uint32_t fault, std::string_view value);

  /// The field that points to a buffer's elements.
  std::string pointer(uint32_t buffer, bool writes = false);
  /// A pointer to an element.
  std::string address(const View& view, const Position& position, bool writes = false);
  /// Loads up to `lanes` neighbours at once, where they are aligned.
  Scalar load(const View& view, const Position& position);
  /// Stores each value at its position, neighbours at once.
  void store(const View& view, std::span<const Position> positions, std::span<const Scalar> values);
  void store(const View& view, const Position& position, const Scalar& value);

  /// `blocks_per_multiprocessor`, unless it is 0, makes the compiler leave registers for that many.
  Launch finish(const Geometry& geometry, int blocks_per_multiprocessor = 0) &&;

  /// How many neighbouring elements a thread works on. A power of two.
  int lanes = 1;

 private:
  void add_line(std::string_view text);
  std::string declare(std::string_view type, const std::string& expression);
  std::string name_of_atom(const Index::Atom& atom);
  const std::string* recall(const std::string& key) const;
  std::string new_name() { return fmt::format("v{}", names_++); }

  const std::vector<Buffer>& buffers_;
  std::vector<Access> accesses_;
  std::string includes_;
  std::string members_;
  /// For each open scope, the names of what it has computed.
  std::vector<std::map<std::string, std::string>> scopes_;
  std::string condition_;
  int names_ = 0;
  /// The largest magnitude of any index, which decides their type.
  int64_t reach_ = 0;
};

}  // namespace strop::cuda
