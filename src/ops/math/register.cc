#include "ops/elementwise.h"
#include "ops/families.h"
#include "ops/math/parts.h"
#include "ops/matrix.h"
#include "ops/reduction.h"

namespace strop {
namespace {

void register_unary(Registry& registry) {
  using enum UnaryFn;
  registry.add<Unary, kAbs>("Abs");
  registry.add<Unary, kNeg>("Neg");
  registry.add<Unary, kSign>("Sign", 9);
  registry.add<Unary, kFloor>("Floor");
  registry.add<Unary, kCeil>("Ceil");
  registry.add<Unary, kRound>("Round", 11);
  registry.add<Unary, kReciprocal>("Reciprocal");
  registry.add<Unary, kSqrt>("Sqrt");
  registry.add<Unary, kExp>("Exp");
  registry.add<Unary, kExpm1>("Expm1", 29);
  registry.add<Unary, kLog>("Log");
  registry.add<Unary, kLog1p>("Log1p", 29);
  registry.add<Unary, kErf>("Erf", 9);
  registry.add<Unary, kSin>("Sin", 7);
  registry.add<Unary, kCos>("Cos", 7);
  registry.add<Unary, kTan>("Tan", 7);
  registry.add<Unary, kAsin>("Asin", 7);
  registry.add<Unary, kAcos>("Acos", 7);
  registry.add<Unary, kAtan>("Atan", 7);
  registry.add<Unary, kSinh>("Sinh", 9);
  registry.add<Unary, kCosh>("Cosh", 9);
  registry.add<Unary, kTanh>("Tanh");
  registry.add<Unary, kAsinh>("Asinh", 9);
  registry.add<Unary, kAcosh>("Acosh", 9);
  registry.add<Unary, kAtanh>("Atanh", 9);
  registry.add<Unary, kRelu>("Relu");
  registry.add<Unary, kLeakyRelu>("LeakyRelu");
  registry.add<Unary, kThresholdedRelu>("ThresholdedRelu", 10);
  registry.add<Unary, kElu>("Elu");
  registry.add<Unary, kSelu>("Selu");
  registry.add<Unary, kCelu>("Celu", 12);
  registry.add<Unary, kShrink>("Shrink", 9);
  registry.add<Unary, kSigmoid>("Sigmoid");
  registry.add<Unary, kHardSigmoid>("HardSigmoid");
  registry.add<Unary, kHardSwish>("HardSwish", 14);
  registry.add<Unary, kSwish>("Swish", 24);
  registry.add<Unary, kMish>("Mish", 18);
  registry.add<Unary, kSoftplus>("Softplus");
  registry.add<Unary, kSoftsign>("Softsign");
  registry.add<Unary, kGelu>("Gelu", 20);
  registry.add<Unary, kNot>("Not");
  registry.add<Unary, kBitwiseNot>("BitwiseNot", 18);
  registry.add<Unary, kIsNaN>("IsNaN", 9);
  registry.add<Unary, kIsInf>("IsInf", 10);
}

void register_binary(Registry& registry) {
  using enum BinaryFn;
  registry.add<Binary, kAdd>("Add");
  registry.add<Binary, kAdd>("Sum");
  registry.add<Binary, kSub>("Sub");
  registry.add<Binary, kMul>("Mul");
  registry.add<Binary, kDiv>("Div");
  registry.add<Binary, kPow>("Pow");
  registry.add<Binary, kMod>("Mod", 10);
  registry.add<Binary, kMin>("Min");
  registry.add<Binary, kMax>("Max");
  registry.add<Binary, kMean>("Mean");
  registry.add<Binary, kPRelu>("PRelu");
  registry.add<Binary, kEqual>("Equal");
  registry.add<Binary, kLess>("Less");
  registry.add<Binary, kLessOrEqual>("LessOrEqual", 12);
  registry.add<Binary, kGreater>("Greater");
  registry.add<Binary, kGreaterOrEqual>("GreaterOrEqual", 12);
  registry.add<Binary, kAnd>("And");
  registry.add<Binary, kOr>("Or");
  registry.add<Binary, kXor>("Xor");
  registry.add<Binary, kBitwiseAnd>("BitwiseAnd", 18);
  registry.add<Binary, kBitwiseOr>("BitwiseOr", 18);
  registry.add<Binary, kBitwiseXor>("BitwiseXor", 18);
  registry.add<Binary, kShiftLeft>("BitShift", 11);
}

void register_reductions(Registry& registry) {
  using enum Reduce::Kind;
  registry.add<Reduce, kSum>("ReduceSum");
  registry.add<Reduce, kMean>("ReduceMean");
  registry.add<Reduce, kMax>("ReduceMax");
  registry.add<Reduce, kMin>("ReduceMin");
  registry.add<Reduce, kProd>("ReduceProd");
  registry.add<Reduce, kL1>("ReduceL1");
  registry.add<Reduce, kL2>("ReduceL2");
  registry.add<Reduce, kSumSquare>("ReduceSumSquare");
  registry.add<Reduce, kLogSum>("ReduceLogSum");
  registry.add<Reduce, kLogSumExp>("ReduceLogSumExp");
  registry.add<Reduce, kMean>("GlobalAveragePool");
  registry.add<Reduce, kMax>("GlobalMaxPool");
  registry.add<Softmax, Softmax::Kind::kSoftmax>("Softmax");
  registry.add<Softmax, Softmax::Kind::kLog>("LogSoftmax");
  registry.add<Softmax, Softmax::Kind::kHardmax>("Hardmax");
}

}  // namespace

void register_math(Registry& registry) {
  register_unary(registry);
  register_binary(registry);
  register_reductions(registry);
  register_casts(registry);
  register_along_axis(registry);
  register_determinant(registry);
  register_einsum(registry);
  registry.add<Clip>("Clip");
  registry.add<Where>("Where", 9);
  registry.add<MatMul>("MatMul");
  registry.add<Gemm>("Gemm");
  registry.add<ScaledAttention>("ScaledAttention", 1, kStropDomain);
}

}  // namespace strop
