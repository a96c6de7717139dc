#pragma once

// The field numbers of onnx.proto and onnx-data.proto that Strop reads or writes.

namespace strop::fields {

// clang-format off
namespace model { enum { kIrVersion = 1, kProducerName = 2, kProducerVersion = 3, kDomain = 4, kModelVersion = 5,
                         kDocString = 6, kGraph = 7, kOpsetImport = 8, kMetadata = 14, kFunction = 25 }; }
namespace opset { enum { kDomain = 1, kVersion = 2 }; }
namespace entry { enum { kKey = 1, kValue = 2 }; }
namespace function { enum { kName = 1, kInput = 4, kOutput = 5, kAttributeName = 6, kNode = 7, kOpsetImport = 9,
                            kDomain = 10, kAttribute = 11, kValueInfo = 12, kOverload = 13 }; }
namespace graph { enum { kNode = 1, kName = 2, kInitializer = 5, kDocString = 10, kInput = 11, kOutput = 12,
                         kValueInfo = 13, kSparseInitializer = 15 }; }
namespace node { enum { kInput = 1, kOutput = 2, kName = 3, kOpType = 4, kAttribute = 5, kDomain = 7 }; }
namespace attribute { enum { kName = 1, kFloat = 2, kInt = 3, kString = 4, kTensor = 5, kGraph = 6, kFloats = 7,
                             kInts = 8, kStrings = 9, kGraphs = 11, kType = 20, kReference = 21, kSparseTensor = 22 }; }
namespace attribute_type { enum { kFloat = 1, kInt = 2, kString = 3, kTensor = 4, kGraph = 5, kFloats = 6, kInts = 7,
                                  kStrings = 8, kGraphs = 10, kSparseTensor = 11 }; }
namespace tensor { enum { kDims = 1, kDataType = 2, kSegment = 3, kFloatData = 4, kInt32Data = 5, kStringData = 6,
                          kInt64Data = 7, kName = 8, kRawData = 9, kDoubleData = 10, kUint64Data = 11,
                          kExternalData = 13, kDataLocation = 14 }; }
namespace sparse_tensor { enum { kValues = 1, kIndices = 2, kDims = 3 }; }
namespace value_info { enum { kName = 1, kType = 2 }; }
namespace type { enum { kTensor = 1, kSequence = 4, kMap = 5, kSparseTensor = 8, kOptional = 9 }; }
/// Sequence and optional types have only the first.
namespace tensor_type { enum { kElementType = 1, kShape = 2 }; }
namespace map_type { enum { kKeyType = 1, kValueType = 2 }; }
namespace shape { enum { kDim = 1 }; }
namespace dim { enum { kValue = 1, kParam = 2 }; }
/// `SequenceProto` and `OptionalProto` share their layout.
namespace container { enum { kName = 1, kKind = 2, kTensor = 3, kSparseTensor = 4, kSequence = 5, kMap = 6,
                             kOptional = 7 }; }
namespace container_kind { enum { kNone = 0, kTensor = 1, kSequence = 3, kMap = 4, kOptional = 5 }; }
namespace map { enum { kName = 1, kKeyType = 2, kKeys = 3, kStringKeys = 4, kValues = 5 }; }
// clang-format on

}  // namespace strop::fields
