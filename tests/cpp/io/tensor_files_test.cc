#include "io/tensor_files.h"

#include <cmath>

#include "io/numpy.h"
#include "io/protos.h"
#include "io/scratch.h"

namespace strop::testing {
namespace {

using namespace std::string_literals;

Tensor decode(const std::string& bytes) { return decode_tensors(bytes).at(0).tensor; }
Tensor ints(DType dtype, const Ints& values) { return Tensor::from_ints(dtype, {std::ssize(values)}, values); }

std::string npy(const std::string& type, const std::string& shape, const std::string& data,
                const char* order = "False") {
  const std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': ({}), }}\n", type, order, shape);
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

Tensor round_trip(const Tensor& tensor, const std::string& name) {
  const Scratch scratch;
  write_tensor(scratch / name, tensor, "x");
  return read_tensor(scratch / name);
}

TEST(TensorProto, EveryTypeSurvivesAtEveryLength) {
  for (int number = 1; number < static_cast<int>(DType::kSequence); ++number) {
    const DType dtype = dtype_from_onnx(number);
    if (!is_numeric(dtype)) continue;
    for (const int64_t length : {0, 1, 2, 3, 5, 4099}) {
      const Tensor tensor = random_tensor({length}, number, 0, 4).cast(dtype);
      EXPECT_TRUE(round_trip(tensor, "x.pb").same_bits(tensor)) << describe(tensor);
    }
  }
}

TEST(TensorProto, NarrowTypesArePackedFromTheLowBit) {
  const auto raw = [](DType dtype, int64_t size, const std::string& bytes) {
    return decode(tensor_header(dtype, {size}) + field(fields::tensor::kRawData, bytes));
  };
  EXPECT_EQ(raw(DType::kI4, 3, "\xf1\x08").to_ints(), (Ints{1, -1, -8}));
  EXPECT_EQ(raw(DType::kU2, 4, "\xe4").to_ints(), (Ints{0, 1, 2, 3}));
  EXPECT_EQ(raw(DType::kF6E2M3, 4, "\x08\x84\xa1").to_ints(), (Ints{1, 2, 4, -1}));
  EXPECT_TRUE(raw(DType::kBool, 2, "\0\xff"s).same_bits(ints(DType::kBool, {0, 1})));
}

TEST(TensorProto, ReadsTypedFields) {
  const auto typed = [](DType dtype, int64_t size, int64_t value) {
    return decode(tensor_header(dtype, {size}) + number_field(fields::tensor::kInt32Data, value)).to_ints();
  };
  EXPECT_EQ(typed(DType::kI8, 1, -5), Ints{-5});
  EXPECT_EQ(typed(DType::kF16, 1, 0x4200), Ints{3});
  EXPECT_EQ(typed(DType::kU4, 2, 0x21), (Ints{1, 2}));
  Message unpacked;
  unpacked.add_real(fields::tensor::kFloatData, 1);
  unpacked.add_bytes(fields::tensor::kFloatData, "\0\0\0\x40"s);
  EXPECT_EQ(decode(tensor_header(DType::kF32, {2}) + unpacked.to_string()).to_ints(), (Ints{1, 2}));
}

TEST(TensorProto, RefusesSizesThatDoNotAddUp) {
  EXPECT_FAILS(decode(tensor_header(DType::kF32, {3}) + field(fields::tensor::kRawData, "1234")), "needs 12 bytes");
  EXPECT_FAILS(decode(tensor_header(DType::kI64, {3}) + number_field(fields::tensor::kInt64Data, 1)), "needs 3 values");
  EXPECT_FAILS(decode(tensor_header(DType::kString, {1LL << 40})), "strings, but has 0");
  EXPECT_FAILS(decode(tensor_header(DType::kF32, {-1})), "negative");
  EXPECT_FAILS(decode(tensor_header(DType::kF32, {1LL << 32, 1LL << 32})), "tensor 'w'");
  EXPECT_FAILS(decode(tensor_header(DType::kF32, {1LL << 62})), "tensor 'w'");
  EXPECT_FAILS(decode(tensor_header(DType::kF32, Shape(33, 0))), "the limit is 32");
}

TEST(TensorProto, ChecksSparseCoordinates) {
  const auto dense = [](const Ints& coordinates) {
    const Tensor indices = Tensor::from_ints(DType::kI64, {1, 2}, coordinates);
    return decode_sparse_tensor(field(1, encode_tensor(ints(DType::kI32, {9}), "w").to_string()) +
                                    field(2, encode_tensor(indices, "").to_string()) + field(3, "\2\2"),
                                {})
        .tensor.to_ints();
  };
  EXPECT_EQ(dense({1, 0}), (Ints{0, 0, 9, 0}));
  EXPECT_FAILS(dense({0, 2}), "index 2 is outside [2, 2]");
  EXPECT_FAILS(dense({-1, 0}), "index -1");
}

TEST(TensorProto, ContainersSurvive) {
  const Tensor keys = Tensor::from_strings({2}, {"cat", "dog"});
  const Tensor map = Tensor::map(keys, random_tensor({2}, 1));
  const Tensor sequence = Tensor::sequence(DType::kF32, {random_tensor({2}, 2), random_tensor({}, 3)});
  for (const Tensor& value :
       {keys, map, sequence, Tensor::sequence(DType::kMap, {map, map}), Tensor::sequence(DType::kSequence, {sequence}),
        Tensor::sequence(DType::kF32, {}), Tensor()}) {
    EXPECT_TRUE(round_trip(value, "x.pb").same_bits(value)) << describe(value);
  }
}

TEST(Npy, ReadsEitherOrderAndByteOrder) {
  const Tensor tensor = decode(npy(">i2", "2, 3", "\0\1\0\4\0\2\0\5\0\3\1\0"s, "True"));
  EXPECT_EQ(describe(tensor), "int16[2, 3]");
  EXPECT_EQ(tensor.to_ints(), (Ints{1, 2, 3, 4, 5, 256}));
  EXPECT_EQ(describe(decode(npy("|u1", "", "\7"))), "uint8[]");
}

TEST(Npy, HoldsText) {
  EXPECT_EQ(decode(npy("|S3", "1,", "ab\0"s)).data<std::string_view>()[0], "ab");
  EXPECT_EQ(decode(npy(">U2", "1,", "\0\0\0\xe9\0\0\0\0"s)).data<std::string_view>()[0], "é");
  const Tensor text = Tensor::from_strings({3}, {"", "a//b/", "日本語 🙂"});
  EXPECT_TRUE(round_trip(text, "x.npy").same_bits(text));
}

TEST(Npy, WidensTypesThatNumPyLacks) {
  EXPECT_TRUE(round_trip(ints(DType::kBF16, {-3}), "x.npy").same_bits(ints(DType::kF32, {-3})));
  EXPECT_TRUE(round_trip(ints(DType::kI4, {-3}), "x.npy").same_bits(ints(DType::kI8, {-3})));
}

TEST(Npy, RefusesWhatItCannotRead) {
  EXPECT_FAILS(decode(npy("|O", "1,", "")), "Python objects");
  EXPECT_FAILS(decode(npy("<M8[s]", "1,", "12345678")), "not supported");
  EXPECT_FAILS(decode(npy("<f4", "-1,", "")), "invalid size");
  EXPECT_FAILS(decode(npy("<U0", "1000000000000000,", "")), "memory limit");
}

TEST(Npz, RefusesEveryTruncationAndAFlippedBit) {
  const std::vector<NamedTensor> tensors = {{"x", ints(DType::kU8, {1, 2, 3})}};
  for (const std::string& bytes : {encode_npy(tensors[0].tensor), encode_npz(tensors)}) {
    for (size_t size = 0; size < bytes.size(); ++size)
      EXPECT_NE(error_of([&] { decode(bytes.substr(0, size)); }), "") << size;
  }
  std::string bytes = encode_npz(tensors);
  bytes[bytes.find("\1\2\3")] ^= 4;
  EXPECT_FAILS(decode(bytes), "entry 'x': its data is corrupt");
}

TEST(TensorFiles, KeepNamesAndOrder) {
  const Scratch scratch;
  std::vector<NamedTensor> tensors;
  for (int i = 12; i > 0; --i) tensors.push_back({fmt::format("../layer/{}:0", i), random_tensor({i}, i)});
  for (const std::string& path : {scratch / "all.npz", scratch / "test_data_set_0"}) {
    write_tensors(path, tensors);
    const std::vector<NamedTensor> read = read_tensors(path, "output");
    ASSERT_EQ(read.size(), tensors.size());
    for (size_t i = 0; i < read.size(); ++i) {
      EXPECT_EQ(read[i].name, tensors[i].name);
      EXPECT_TRUE(read[i].tensor.same_bits(tensors[i].tensor));
    }
  }
  EXPECT_FAILS(read_tensors(scratch / "test_data_set_0"), "has no input_0.pb");
  EXPECT_FAILS(read_tensor(scratch / "all.npz"), "holds 12 arrays");
  EXPECT_FAILS(write_tensors(scratch / "one.npy", tensors), "one tensor, not 12");
}

TEST(Conversion, KeepsEveryValueOrFails) {
  EXPECT_EQ(convert_losslessly(ints(DType::kI64, {-3, 127}), DType::kI8).to_ints(), (Ints{-3, 127}));
  EXPECT_EQ(convert_losslessly(ints(DType::kF64, {0, 1}), DType::kBool).to_ints(), (Ints{0, 1}));
  EXPECT_TRUE(std::isnan(convert_losslessly(Tensor::scalar(DType::kF64, NAN), DType::kF16).to_double()));
  EXPECT_EQ(convert_losslessly(ints(DType::kI64, {INT64_MAX}), DType::kU64).to_int(), INT64_MAX);

  EXPECT_FAILS(convert_losslessly(ints(DType::kI64, {300}), DType::kU8), "300 would become 44");
  EXPECT_FAILS(convert_losslessly(ints(DType::kI64, {-1}), DType::kU64), "without loss");
  EXPECT_FAILS(convert_losslessly(ints(DType::kI64, {(1LL << 53) + 1}), DType::kF64), "without loss");
  EXPECT_FAILS(convert_losslessly(Tensor::scalar(DType::kF64, 0x1p63), DType::kI64), "without loss");
  EXPECT_FAILS(convert_losslessly(Tensor::scalar(DType::kF64, 0.1), DType::kF32), "0.1 would become");
  EXPECT_FAILS(convert_losslessly(Tensor::scalar(DType::kF32, NAN), DType::kI32), "without loss");
  EXPECT_FAILS(convert_losslessly(Tensor::from_strings({}, {"1"}), DType::kF32), "cannot convert");
}

TEST(Conversion, ThePortTellsAnOptionalFromASequence) {
  const Tensor one_item = Tensor::sequence(DType::kI64, {ints(DType::kI64, {5})});
  EXPECT_EQ(describe(convert_for_port(one_item, {.declared = {DType::kF32, {1}}, .is_optional = true})), "float32[1]");
  EXPECT_FALSE(
      convert_for_port(Tensor::sequence(DType::kUndefined, {}), {.declared = {DType::kF32, {1}}, .is_optional = true}));
  Port sequence;
  sequence.declared.dtype = DType::kSequence;
  sequence.declared.item_dtype = DType::kF32;
  EXPECT_EQ(describe(convert_for_port(one_item, sequence)), "sequence of float32");
}

}  // namespace
}  // namespace strop::testing
