#pragma once

// A PTX module, decoded for the interpreter.

#include <fmt/core.h>

#include <array>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace emulator {

/// What a GPU, or compute-sanitizer, would stop at.
struct Fault : std::runtime_error {
  template <typename... Args>
  explicit Fault(fmt::format_string<const Args&...> format, const Args&... args)
      : std::runtime_error(fmt::vformat(format, fmt::make_format_args(args...))) {}
};

inline constexpr int kLanes = 32;
/// One register of every thread in a warp. Bits above a value's width mean nothing.
using Row = std::array<uint64_t, kLanes>;

enum class Type : uint8_t {
  kPred,
  kS8,
  kU8,
  kS16,
  kU16,
  kS32,
  kU32,
  kS64,
  kU64,
  kF16,
  kBF16,
  kTF32,
  kF32,
  kF64,
  kF16x2,
  kBF16x2
};
int bytes_of(Type type);

enum class Space : uint8_t { kGeneric, kGlobal, kShared, kLocal, kParameter, kTable };
/// Where each space but the global one starts among generic addresses.
constexpr uint64_t window_of(Space space) {
  return space <= Space::kGlobal ? 0 : (0xe0 + static_cast<uint64_t>(space)) << 56;
}

/// The first registers of a warp.
enum Special : int { kThread = 0, kBlockSize = 3, kBlock = 6, kGridSize = 9, kLaneId = 12, kCarry, kSink, kSpecials };

/// A register, or if it is negative, the complement of a row of `Module::constants`.
using Slot = int32_t;

struct Operand {
  /// Several for `{a, b}` and for `a|b`.
  std::vector<Slot> slots;
  /// For an address.
  int64_t offset = 0;
  bool negated = false;
};

struct Warp;
struct Instruction;
/// `mask` has the lanes that take part.
using Handler = void (*)(Warp&, const Instruction&, uint32_t mask);

struct Instruction {
  enum class Flow : uint8_t { kPlain, kBranch, kIndirect, kExit, kBarrier, kCollective };

  bool has(std::string_view modifier) const;

  Handler run = nullptr;
  Flow flow = Flow::kPlain;
  Space space = Space::kGeneric;
  /// What the decoder chose among the operation's forms.
  int variant = 0;
  Operand guard;
  std::vector<Operand> operands;
  std::vector<Type> types;
  /// For a branch. An indirect one picks by its operand.
  std::vector<int> targets;
  std::string name;
  std::vector<std::string> modifiers;
  std::string text;
};

struct Module {
  std::vector<Instruction> code;
  std::vector<Row> constants;
  std::string entry_name;
  int entry = 0;
  int registers = kSpecials;
  size_t parameter_bytes = 0;
  /// Dynamic shared memory follows this much.
  size_t shared_bytes = 0;
  size_t local_bytes = 0;
  int most_threads = 1024;
  /// The `.global` and `.const` variables, which NVRTC's own functions only read.
  std::vector<std::byte> tables;
};

/// Throws `Fault` on what it does not know.
Module parse(std::string_view text);

// Each sets `run` for the instructions of one family, and returns false for any other.
bool decode_arithmetic(Instruction& instruction);
bool decode_bits(Instruction& instruction);
bool decode_conversion(Instruction& instruction);
bool decode_access(Instruction& instruction);
bool decode_collective(Instruction& instruction);

}  // namespace emulator
