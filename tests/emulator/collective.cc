// What the lanes of a warp do together. The layouts of fragments are those in the PTX ISA's chapter on `mma`.

#include "machine.h"

namespace emulator {
namespace {

void shuffle(Warp& warp, const Instruction& i, uint32_t mask) {
  const Row values = warp.in(i, 1);
  const std::string& mode = i.modifiers[1];
  each_lane(mask, [&](int lane) {
    const int operand = get<int>(warp.in(i, 2)[lane]) & 31;
    const int control = get<int>(warp.in(i, 3)[lane]);
    const int segment = control >> 8 & 31;
    const int bound = (lane & segment) | (control & 31 & ~segment);
    const int source = mode == "bfly"   ? lane ^ operand
                       : mode == "down" ? lane + operand
                       : mode == "up"   ? lane - operand
                                        : (lane & segment) | (operand & ~segment);
    const bool is_valid = mode == "up" ? source >= bound : source <= bound;
    // What an absent lane gives is undefined.
    warp.out(i)[lane] = !is_valid ? values[lane] : ((mask >> source & 1) != 0 ? values[source] : ~uint64_t{0});
    if (i.operands[0].slots.size() > 1) warp.out(i, 1)[lane] = is_valid;
  });
}

void vote(Warp& warp, const Instruction& i, uint32_t mask) {
  uint32_t ayes = 0;
  each_lane(mask, [&](int lane) { ayes |= uint32_t{(warp.in(i, 1)[lane] & 1) != i.operands[1].negated} << lane; });
  const uint32_t result = i.has("ballot") ? ayes : (i.has("any") ? ayes != 0 : ayes == mask);
  each_lane(mask, [&](int lane) { warp.out(i)[lane] = result; });
}

/// Lanes `8m` to `8m + 7` give the rows of matrix `m`. Each lane gets two neighbours of each matrix.
void load_matrices(Warp& warp, const Instruction& i, uint32_t /*mask*/) {
  const size_t count = i.operands[0].slots.size();
  uint16_t rows[kLanes][8];
  for (size_t row = 0; row < 8 * count; ++row)
    std::memcpy(rows[row], warp.reach(i.space, i.operands[1], static_cast<int>(row), sizeof rows[0], false),
                sizeof rows[0]);
  for (size_t matrix = 0; matrix < count; ++matrix) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto element = [&](int row, int column) -> uint32_t {
        return i.variant != 0 ? rows[8 * matrix + column][row] : rows[8 * matrix + row][column];
      };
      warp.out(i, matrix)[lane] = element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  }
}

/// `m16n8k8` and `m16n8k16`, with sums in f32.
void multiply_matrices(Warp& warp, const Instruction& i, uint32_t /*mask*/) {
  const Type type = i.types[1];
  const int per_register = 4 / bytes_of(type);
  const int span = 4 * per_register;
  const int pieces = static_cast<int>(i.operands[2].slots.size());
  float a[16][16], b[16][8], sums[16][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    const int group = lane / 4;
    const auto element = [&](size_t operand, int part, int e) {
      return static_cast<float>(float_from(type, warp.in(i, operand, part)[lane] >> 16 * e));
    };
    for (int e = 0; e < per_register; ++e) {
      const int k = lane % 4 * per_register + e;
      for (int part = 0; part < 2 * pieces; ++part) a[group + part % 2 * 8][k + part / 2 * span] = element(1, part, e);
      for (int part = 0; part < pieces; ++part) b[k + part * span][group] = element(2, part, e);
    }
    for (int part = 0; part < 4; ++part)
      sums[group + part / 2 * 8][lane % 4 * 2 + part % 2] = get<float>(warp.in(i, 3, part)[lane]);
  }
  for (int m = 0; m < 16; ++m) {
    for (int k = 0; k < pieces * span; ++k) {
      for (int n = 0; n < 8; ++n) sums[m][n] += a[m][k] * b[k][n];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int part = 0; part < 4; ++part)
      warp.out(i, part)[lane] = put(sums[lane / 4 + part / 2 * 8][lane % 4 * 2 + part % 2]);
  }
}

Handler handler_for(Instruction& i) {
  if (i.name == "shfl") return shuffle;
  if (i.name == "vote") return vote;
  if (i.name == "bar" && i.has("warp")) return [](Warp&, const Instruction&, uint32_t) {};
  i.variant = i.has("trans");
  if (i.name == "ldmatrix" && i.has("m8n8")) return load_matrices;
  if (i.name == "mma" && (i.has("m16n8k8") || i.has("m16n8k16")) && i.types[0] == Type::kF32) return multiply_matrices;
  return nullptr;
}

}  // namespace

bool decode_collective(Instruction& i) {
  if ((i.run = handler_for(i)) != nullptr) {
    i.flow = Instruction::Flow::kCollective;
  } else if ((i.name == "bar" || i.name == "barrier") && i.has("sync") && i.operands.size() == 1) {
    i.flow = Instruction::Flow::kBarrier;
  }
  return i.flow != Instruction::Flow::kPlain;
}

}  // namespace emulator
