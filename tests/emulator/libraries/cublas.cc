// A stand-in for cuBLASLt. It refuses what NVIDIA's manual forbids, and what is unwise for an engine that wants f32
// sums.

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <map>

#include "stand_in.h"

using namespace emulator;

namespace {

/// Of one descriptor. An attribute has a default, which also gives its size.
class Attributes {
 public:
  template <typename T>
  Attributes& declare(int key, T value) {
    values_[key] = {static_cast<int64_t>(value), sizeof value};
    return *this;
  }

  cublasStatus_t set(int key, const void* bytes, size_t size) {
    const auto found = values_.find(key);
    if (found == values_.end() || found->second.second != size) return CUBLAS_STATUS_INVALID_VALUE;
    found->second.first = 0;
    std::memcpy(&found->second.first, bytes, size);
    return CUBLAS_STATUS_SUCCESS;
  }

  int64_t operator[](int key) const { return values_.at(key).first; }

 private:
  std::map<int, std::pair<int64_t, size_t>> values_;
};

Attributes& attributes(void* descriptor) { return *static_cast<Attributes*>(descriptor); }

template <typename Descriptor>
cublasStatus_t create(Descriptor** descriptor, const Attributes& declared) {
  *descriptor = reinterpret_cast<Descriptor*>(new Attributes(declared));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t destroy(void* descriptor) {
  delete &attributes(descriptor);
  return CUBLAS_STATUS_SUCCESS;
}

/// Column-major matrices, after any transposition.
struct Matrices {
  Matrices(cublasLtMatrixLayout_t layout, int64_t operation) {
    const Attributes& own = attributes(layout);
    const int64_t declared = own[CUBLASLT_MATRIX_LAYOUT_TYPE];
    type = declared == CUDA_R_32F ? Element::kF32 : (declared == CUDA_R_16F ? Element::kF16 : Element::kBF16);
    rows = own[CUBLASLT_MATRIX_LAYOUT_ROWS];
    columns = own[CUBLASLT_MATRIX_LAYOUT_COLS];
    column_stride = own[CUBLASLT_MATRIX_LAYOUT_LD];
    batches = own[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT];
    batch_stride = own[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET];
    is_valid = (declared == CUDA_R_32F || declared == CUDA_R_16F || declared == CUDA_R_16BF) && rows > 0 &&
               columns > 0 && column_stride >= rows && (operation == CUBLAS_OP_N || operation == CUBLAS_OP_T);
    if (operation == CUBLAS_OP_N) return;
    std::swap(rows, columns);
    std::swap(row_stride, column_stride);
  }

  int64_t offset(int64_t batch, int64_t row, int64_t column) const {
    return batch * batch_stride + row * row_stride + column * column_stride;
  }

  Elements at(const Reach& reach, const void* start) const {
    return {reach(reinterpret_cast<uint64_t>(start), (offset(batches - 1, rows - 1, columns - 1) + 1) * size_of(type)),
            type};
  }

  Element type;
  int64_t rows, columns, batches, batch_stride, column_stride, row_stride = 1;
  bool is_valid;
};

struct Product {
  Product(cublasLtMatmulDesc_t descriptor, cublasLtMatrixLayout_t a_layout, cublasLtMatrixLayout_t b_layout,
          cublasLtMatrixLayout_t c_layout, cublasLtMatrixLayout_t d_layout)
      : own(attributes(descriptor)),
        a(a_layout, own[CUBLASLT_MATMUL_DESC_TRANSA]),
        b(b_layout, own[CUBLASLT_MATMUL_DESC_TRANSB]),
        c(c_layout, CUBLAS_OP_N),
        d(d_layout, CUBLAS_OP_N) {}

  bool has(cublasLtEpilogue_t part) const { return (own[CUBLASLT_MATMUL_DESC_EPILOGUE] & part) != 0; }
  bool rounds_to_tf32() const { return own[CUBLASLT_MATMUL_DESC_COMPUTE_TYPE] == CUBLAS_COMPUTE_32F_FAST_TF32; }
  const void* bias() const { return reinterpret_cast<const void*>(own[CUBLASLT_MATMUL_DESC_BIAS_POINTER]); }

  bool is_valid() const {
    const int64_t epilogue = own[CUBLASLT_MATMUL_DESC_EPILOGUE];
    const bool has_types =
        a.type == b.type && c.type == d.type && (d.type == a.type || d.type == Element::kF32) &&
        own[CUBLASLT_MATMUL_DESC_SCALE_TYPE] == CUDA_R_32F &&
        (rounds_to_tf32() ? a.type == Element::kF32 : own[CUBLASLT_MATMUL_DESC_COMPUTE_TYPE] == CUBLAS_COMPUTE_32F);
    return has_types &&
           std::ranges::all_of(std::array{a, b, c, d},
                               [&](const Matrices& each) { return each.is_valid && each.batches == d.batches; }) &&
           a.columns == b.rows && a.rows == d.rows && b.columns == d.columns && c.rows == d.rows &&
           c.columns == d.columns &&
           (epilogue == CUBLASLT_EPILOGUE_DEFAULT || (epilogue != 0 && (epilogue & ~CUBLASLT_EPILOGUE_RELU_BIAS) == 0));
  }

  Attributes own;
  Matrices a, b, c, d;
};

// What an algorithm's words hold: which suggestion it is, and the alignments that it was promised.
enum Word { kSuggestion, kOfA, kOfB, kOfC, kOfD, kOfBias };

size_t workspace_for(uint64_t suggestion) { return suggestion * 3000; }

}  // namespace

size_t cublasLtGetVersion() { return CUBLAS_VERSION; }

const char* cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_EXECUTION_FAILED ? "the function failed to launch" : "a value is invalid";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  static int only;
  *handle = reinterpret_cast<cublasLtHandle_t>(&only);
  return hooks().enter(__func__) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  return create(layout, Attributes()
                            .declare<uint32_t>(CUBLASLT_MATRIX_LAYOUT_TYPE, type)
                            .declare(CUBLASLT_MATRIX_LAYOUT_ROWS, rows)
                            .declare(CUBLASLT_MATRIX_LAYOUT_COLS, columns)
                            .declare(CUBLASLT_MATRIX_LAYOUT_LD, leading)
                            .declare<int32_t>(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1)
                            .declare<int64_t>(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 0));
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* product, cublasComputeType_t sums,
                                        cudaDataType_t scales) {
  return create(product, Attributes()
                             .declare<int32_t>(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, sums)
                             .declare<int32_t>(CUBLASLT_MATMUL_DESC_SCALE_TYPE, scales)
                             .declare<int32_t>(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N)
                             .declare<int32_t>(CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_N)
                             .declare<uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_DEFAULT)
                             .declare<uintptr_t>(CUBLASLT_MATMUL_DESC_BIAS_POINTER, 0));
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return create(preference,
                Attributes()
                    .declare<uint64_t>(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 0)
                    .declare<uint32_t>(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_MASK)
                    .declare<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 256)
                    .declare<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 256)
                    .declare<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 256)
                    .declare<uint32_t>(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 256));
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t key,
                                                const void* value, size_t size) {
  return attributes(layout).set(key, value, size);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product, cublasLtMatmulDescAttributes_t key,
                                              const void* value, size_t size) {
  return attributes(product).set(key, value, size);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t key, const void* value,
                                                    size_t size) {
  return attributes(preference).set(key, value, size);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy(layout); }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) { return destroy(product); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) { return destroy(preference); }

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t descriptor,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int* count) {
  constexpr int kSuggestions = 2;
  const Product product(descriptor, a, b, c, d);
  const Attributes& wishes = attributes(preference);
  if (!hooks().enter(__func__)) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (!product.is_valid() ||
      wishes[CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK] != CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)
    return CUBLAS_STATUS_INVALID_VALUE;
  if (conduct_of("CUBLAS") == Conduct::kSuggestsNothing) return CUBLAS_STATUS_NOT_SUPPORTED;
  const auto wish = [&](int key) { return static_cast<uint64_t>(wishes[key]); };
  for (*count = 0; *count < std::min(wanted, kSuggestions); ++*count) {
    if (workspace_for(*count) > wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)) break;
    const uint64_t bias = reinterpret_cast<uint64_t>(product.bias()) | 256;
    results[*count] = {
        .algo = {{static_cast<uint64_t>(*count), wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES),
                  wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES), wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES),
                  wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES), bias & -bias}},
        .workspaceSize = workspace_for(*count),
        .state = CUBLAS_STATUS_SUCCESS,
        .wavesCount = 1};
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t descriptor, const void* alpha_place, const void* a,
                              cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
                              const void* beta_place, const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  const Product p(descriptor, a_layout, b_layout, c_layout, d_layout);
  const uint64_t* words = algorithm->data;
  const size_t needed = workspace_for(words[kSuggestion]);
  if (!p.is_valid() || !is_aligned(a, words[kOfA]) || !is_aligned(b, words[kOfB]) || !is_aligned(c, words[kOfC]) ||
      !is_aligned(d, words[kOfD]) || (p.has(CUBLASLT_EPILOGUE_BIAS) && !is_aligned(p.bias(), words[kOfBias])) ||
      workspace_bytes < needed || (needed > 0 && !is_aligned(workspace, 256)))
    return CUBLAS_STATUS_INVALID_VALUE;
  const Conduct conduct = conduct_of("CUBLAS");
  if (conduct == Conduct::kFailing) return CUBLAS_STATUS_EXECUTION_FAILED;

  const float alpha = *static_cast<const float*>(alpha_place);
  const float beta = *static_cast<const float*>(beta_place);
  const auto work = [=](const Reach& reach) {
    scribble(reach, workspace, needed);
    const Elements left = p.a.at(reach, a), right = p.b.at(reach, b), addend = p.c.at(reach, c),
                   result = p.d.at(reach, d);
    const auto factor = [&](float value) { return p.rounds_to_tf32() ? rounded(value, 10) : value; };
    for (int64_t batch = 0; batch < p.d.batches; ++batch) {
      std::vector<float> lefts, rights;
      const int64_t depth = p.a.columns;
      for (int64_t i = 0; i < p.d.rows * depth; ++i)
        lefts.push_back(factor(left.load(p.a.offset(batch, i / depth, i % depth))));
      for (int64_t i = 0; i < p.d.columns * depth; ++i)
        rights.push_back(factor(right.load(p.b.offset(batch, i % depth, i / depth))));
      for (int64_t i = 0; i < p.d.rows * p.d.columns; ++i) {
        const int64_t row = i % p.d.rows, column = i / p.d.rows;
        float sum = 0;
        for (int64_t k = 0; k < depth; ++k) sum += lefts[row * depth + k] * rights[column * depth + k];
        sum = alpha * sum + (beta != 0 ? beta * addend.load(p.c.offset(batch, row, column)) : 0);
        if (p.has(CUBLASLT_EPILOGUE_BIAS))
          sum +=
              Elements{reach(reinterpret_cast<uint64_t>(p.bias()), p.d.rows * size_of(p.d.type)), p.d.type}.load(row);
        if (p.has(CUBLASLT_EPILOGUE_RELU))
          sum = conduct == Conduct::kLosesNan ? std::fmax(sum, 0.0F) : std::max(sum, 0.0F);
        result.store(p.d.offset(batch, row, column), conduct == Conduct::kWrong && i == 0 ? std::abs(sum) + 8 : sum);
      }
    }
  };
  const double time = microseconds_for(conduct, static_cast<int64_t>(words[kSuggestion]));
  return hooks().enqueue(stream, "cuBLASLt products", time, work) ? CUBLAS_STATUS_SUCCESS
                                                                  : CUBLAS_STATUS_EXECUTION_FAILED;
}
