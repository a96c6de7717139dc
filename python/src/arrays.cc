#include "arrays.h"

#include <algorithm>

#include "base/clean_bits.h"
#include "base/error.h"
#include "base/limits.h"
#include "binding.h"
#include "device_arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

namespace strop::python {
namespace {

static_assert(std::is_same_v<npy_intp, int64_t>, "shapes are handed to NumPy as they are");

using Code = nb::dlpack::dtype_code;
constexpr int kInMlDtypes = -1;

/// How NumPy and DLPack spell an element type.
struct Spelling {
  DType dtype;
  int numpy;
  Code dlpack;
};

constexpr Spelling kSpellings[] = {
    {DType::kF32, NPY_FLOAT32, Code::Float},
    {DType::kI64, NPY_INT64, Code::Int},
    {DType::kI32, NPY_INT32, Code::Int},
    {DType::kBool, NPY_BOOL, Code::Bool},
    {DType::kF16, NPY_FLOAT16, Code::Float},
    {DType::kF64, NPY_FLOAT64, Code::Float},
    {DType::kU8, NPY_UINT8, Code::UInt},
    {DType::kI8, NPY_INT8, Code::Int},
    {DType::kU16, NPY_UINT16, Code::UInt},
    {DType::kI16, NPY_INT16, Code::Int},
    {DType::kU32, NPY_UINT32, Code::UInt},
    {DType::kU64, NPY_UINT64, Code::UInt},
    {DType::kI64, NPY_LONGLONG, Code::Int},
    {DType::kU64, NPY_ULONGLONG, Code::UInt},
    {DType::kComplex64, NPY_COMPLEX64, Code::Complex},
    {DType::kComplex128, NPY_COMPLEX128, Code::Complex},
    {DType::kBF16, kInMlDtypes, Code::Bfloat},
    {DType::kF8E4M3FN, kInMlDtypes, Code::Float8_E4M3FN},
    {DType::kF8E4M3FNUZ, kInMlDtypes, Code::Float8_E4M3FNUZ},
    {DType::kF8E5M2, kInMlDtypes, Code::Float8_E5M2},
    {DType::kF8E5M2FNUZ, kInMlDtypes, Code::Float8_E5M2FNUZ},
    {DType::kF8E8M0, kInMlDtypes, Code::Float8_E8M0FNU},
    {DType::kF6E2M3, kInMlDtypes, Code::Float6_E2M3FN},
    {DType::kF6E3M2, kInMlDtypes, Code::Float6_E3M2FN},
    {DType::kF4E2M1, kInMlDtypes, Code::Float4_E2M1FN},
    {DType::kU4, kInMlDtypes, Code::UInt},
    {DType::kI4, kInMlDtypes, Code::Int},
    {DType::kU2, kInMlDtypes, Code::UInt},
    {DType::kI2, kInMlDtypes, Code::Int},
};

PyArrayObject* as_array(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

nb::module_ import_ml_dtypes(DType wanted) {
  try {
    return nb::module_::import_("ml_dtypes");
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ModuleNotFoundError)) throw;
  }
  fail("NumPy has no {} without ml_dtypes: pip install ml_dtypes", name_of(wanted));
}

/// A new reference, which NumPy's constructors take over.
PyArray_Descr* new_descr(DType dtype) {
  const Spelling* spelling = std::ranges::find(kSpellings, dtype, &Spelling::dtype);
  if (spelling == std::end(kSpellings)) return PyArray_DescrFromType(NPY_OBJECT);
  if (spelling->numpy != kInMlDtypes) return PyArray_DescrFromType(spelling->numpy);
  const nb::object type = import_ml_dtypes(dtype).attr(to_str(name_of(dtype)));
  PyArray_Descr* descr = nullptr;
  if (PyArray_DescrConverter(type.ptr(), &descr) == 0) throw nb::python_error();
  return descr;
}

DType dtype_of_array(PyArrayObject* array) {
  const Spelling* spelling = std::ranges::find(kSpellings, PyArray_TYPE(array), &Spelling::numpy);
  if (spelling != std::end(kSpellings)) return spelling->dtype;
  const nb::handle descr(reinterpret_cast<PyObject*>(PyArray_DESCR(array)));
  if (std::string_view("OSUT").find(PyArray_DESCR(array)->kind) != std::string_view::npos) return DType::kString;
  const std::string name = from_str(descr.attr("name"));
  for (const Spelling& other : kSpellings) {
    if (name_of(other.dtype) == name) return other.dtype;
  }
  fail("ONNX has no type for NumPy's {}", name);
}

Tensor from_numpy(nb::handle value, Lenders& lenders) {
  PyArrayObject* array = as_array(value);
  const DType dtype = dtype_of_array(array);
  Shape shape(PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array));
  if (dtype == DType::kString) {
    std::vector<std::string> strings;
    for (const nb::handle item : nb::object(value.attr("flat"))) strings.push_back(from_str(item));
    return Tensor::from_strings(std::move(shape), std::move(strings));
  }
  lenders.push_back(PyArray_ISCARRAY_RO(array)
                        ? nb::borrow(value)
                        : checked(PyArray_FromArray(array, new_descr(dtype), NPY_ARRAY_CARRAY_RO)));
  return with_clean_bits(Tensor::borrow(dtype, std::move(shape), PyArray_DATA(as_array(lenders.back())), nullptr));
}

Tensor from_dlpack(nb::handle value, Lenders& lenders) {
  using View = nb::ndarray<nb::ro, nb::device::cpu>;
  View view;
  if (!nb::try_cast(value, view, false)) {
    const std::optional<int> gpu = gpu_of(value);
    fail("this {} is not an array in CPU memory{}", Py_TYPE(value.ptr())->tp_name,
         gpu ? fmt::format(": it is on cuda:{}, where only a session on that GPU takes it, as a whole input", *gpu)
             : "");
  }
  const Shape shape(view.shape_ptr(), view.shape_ptr() + view.ndim());
  const Ints strides(view.stride_ptr(), view.stride_ptr() + view.ndim());
  const Tensor tensor = Tensor::borrow(from_dlpack_dtype(view.dtype()), shape, view.data(), nullptr);
  lenders.push_back(nb::capsule(new View(view), [](void* held) noexcept { delete static_cast<View*>(held); }));
  return with_clean_bits(strides == dense_strides(shape) ? tensor.aligned() : tensor.strided(shape, strides));
}

/// Numbers and lists have no element type of their own, so they take `wanted` unless that changes their kind.
nb::object array_from_plain(nb::handle value, DType wanted) {
  const auto convert = [&](PyArray_Descr* descr) {
    PyObject* array = PyArray_FromAny(value.ptr(), descr, 0, 0, 0, nullptr);
    if (array == nullptr) fail("{}", from_str(nb::str(nb::python_error().value())));
    return nb::steal(array);
  };
  nb::object array = convert(nullptr);
  if (wanted == DType::kUndefined || is_container(wanted) || PyArray_IsScalar(value.ptr(), Generic)) return array;
  if (PyArray_SIZE(as_array(array)) == 0) return convert(new_descr(wanted));
  const DType found = dtype_of_array(as_array(array));
  const bool same_kind = (is_integer(found) && is_integer(wanted)) || (is_numeric(found) && is_float(wanted));
  return same_kind ? convert(new_descr(wanted)) : array;
}

Tensor convert(nb::handle value, DType wanted, DType wanted_item, Lenders& lenders, int depth) {
  if (PyArray_Check(value.ptr())) return from_numpy(value, lenders);
  if (depth > kMaxNesting) fail("containers are nested more than {} deep", kMaxNesting);
  if (value.is_none()) return {};
  if (PyDict_Check(value.ptr())) {
    const auto map = nb::borrow<nb::dict>(value);
    Tensor keys = from_numpy(array_from_plain(map.keys(), map.empty() ? DType::kI64 : DType::kUndefined), lenders);
    Tensor values = from_numpy(array_from_plain(map.values(), wanted_item), lenders);
    if (keys.rank() != 1 || values.rank() != 1) fail("a map's keys and values must be numbers or strings");
    return Tensor::map(std::move(keys), std::move(values));
  }
  if (wanted == DType::kSequence && (PyList_Check(value.ptr()) || PyTuple_Check(value.ptr()))) {
    std::vector<Tensor> items;
    for (const nb::handle item : value) {
      items.push_back(convert(item, wanted_item, DType::kUndefined, lenders, depth + 1));
      if (!items.back()) fail("a sequence cannot hold None");
      if (items.back().dtype() != items.front().dtype()) {
        fail("a sequence cannot hold both {} and {}", name_of(items.front().dtype()), name_of(items.back().dtype()));
      }
    }
    const DType item_dtype = items.empty() ? wanted_item : items.front().dtype();
    return Tensor::sequence(item_dtype, std::move(items));
  }
  if (nb::hasattr(value, "__dlpack__")) return from_dlpack(value, lenders);
  return from_numpy(array_from_plain(value, wanted), lenders);
}

/// With null `data`, NumPy allocates.
nb::object new_array(const Tensor& like, void* data) {
  return checked(PyArray_NewFromDescr(&PyArray_Type, new_descr(like.dtype()), static_cast<int>(like.rank()),
                                      like.shape().data(), nullptr, data, data ? NPY_ARRAY_CARRAY : 0, nullptr));
}

nb::object to_string_array(const Tensor& tensor) {
  nb::object array = new_array(tensor, nullptr);
  auto** slot = static_cast<PyObject**>(PyArray_DATA(as_array(array)));
  for (const std::string_view text : tensor.data<std::string_view>()) {
    Py_XSETREF(*slot, to_str(text).release().ptr());
    ++slot;
  }
  return array;
}

nb::object to_numeric_array(Tensor tensor) {
  // The caller may write to the array, which must not change another.
  if (tensor.is_shared()) tensor = tensor.clone();
  nb::object array = new_array(tensor, tensor.mutable_bytes());
  nb::capsule owner(new Tensor(std::move(tensor)), [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  if (PyArray_SetBaseObject(as_array(array), owner.release().ptr()) != 0) throw nb::python_error();
  return array;
}

}  // namespace

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

Tensor from_array(nb::handle value, Lenders& lenders) {
  return convert(value, DType::kUndefined, DType::kUndefined, lenders, 0);
}

Tensor from_python(nb::handle value, const Port& port, Lenders& lenders, DeviceInputs* device) {
  try {
    if (device != nullptr && !PyArray_Check(value.ptr())) {
      if (Tensor tensor = device->take(value)) return tensor;
    }
    return convert(value, port.declared.dtype, port.declared.item_dtype, lenders, 0);
  } catch (const Error& error) {
    fail("input '{}': {}", port.name, error.what());
  }
}

nb::object to_numpy_dtype(DType dtype) { return nb::steal(reinterpret_cast<PyObject*>(new_descr(dtype))); }

DType from_dlpack_dtype(nb::dlpack::dtype type) {
  const Spelling* spelling = std::ranges::find_if(kSpellings, [&](const Spelling& other) {
    return static_cast<uint8_t>(other.dlpack) == type.code && bits_of(other.dtype) == type.bits;
  });
  if (spelling == std::end(kSpellings) || type.bits < 8 || type.lanes != 1) {
    fail("DLPack type code {} with {} bits is not supported", type.code, type.bits);
  }
  return spelling->dtype;
}

nb::dlpack::dtype to_dlpack_dtype(DType dtype) {
  const Spelling* spelling = std::ranges::find(kSpellings, dtype, &Spelling::dtype);
  // DLPack packs narrower types, where Strop gives each element a byte.
  if (spelling == std::end(kSpellings) || bits_of(dtype) < 8)
    throw nb::buffer_error(fmt::format("an array of {} cannot be shared through DLPack", name_of(dtype)).c_str());
  return {static_cast<uint8_t>(spelling->dlpack), static_cast<uint8_t>(bits_of(dtype)), 1};
}

nb::object to_python(Tensor tensor) {
  switch (tensor.dtype()) {
    case DType::kUndefined:
      return nb::none();
    case DType::kString:
      return to_string_array(tensor);
    case DType::kSequence: {
      std::vector<Tensor> items = tensor.items();
      tensor = {};  // Leaves the items unshared, so that they need no copy.
      nb::list list;
      for (Tensor& item : items) list.append(to_python(std::move(item)));
      return list;
    }
    case DType::kMap: {
      const nb::object keys = to_python(tensor.items()[0]).attr("tolist")();
      const nb::object values = to_python(tensor.items()[1]).attr("tolist")();
      nb::dict map;
      for (size_t i = 0; i < nb::len(keys); ++i) map[nb::object(keys[i])] = values[i];
      return map;
    }
    default:
      return to_numeric_array(std::move(tensor));
  }
}

}  // namespace strop::python
