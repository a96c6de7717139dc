// Plug-ins, and custom operators that are written in Python.

#include "plugins/plugins.h"

#include "arrays.h"
#include "binding.h"
#include "ops/custom.h"

namespace strop::python {
namespace {

/// A Python object that any thread may copy and drop.
using Shared = std::shared_ptr<PyObject>;

Shared share(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* dropped) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire gil;
            Py_DECREF(dropped);
          }};
}

template <typename T, typename Convert>
nb::list list_of(const std::vector<T>& items, Convert convert) {
  nb::list list;
  for (const T& item : items) list.append(convert(item));
  return list;
}

nb::object attribute_value(const Attribute& attribute) {
  const auto number = [](auto value) { return nb::cast(value); };
  const Attribute::Payload& payload = attribute.value;
  if (const auto* value = std::get_if<int64_t>(&payload)) return number(*value);
  if (const auto* value = std::get_if<float>(&payload)) return number(*value);
  if (const auto* value = std::get_if<std::string>(&payload)) return to_str(*value);
  if (const auto* value = std::get_if<Tensor>(&payload)) return to_python(value->clone());
  if (const auto* value = std::get_if<Ints>(&payload)) return list_of(*value, number);
  if (const auto* value = std::get_if<std::vector<float>>(&payload)) return list_of(*value, number);
  if (const auto* value = std::get_if<std::vector<std::string>>(&payload)) return list_of(*value, to_str);
  fail("an operator in Python cannot take an attribute of the kind that '{}' is", attribute.name);
}

/// Holds the GIL, and turns what Python raises into a fault of the node.
void in_python(const std::function<void()>& work) {
  const nb::gil_scoped_acquire gil;
  try {
    work();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;  // Such as Ctrl-C.
    fail("{}: {}", from_str(error.type().attr("__name__")), from_str(nb::str(error.value())));
  }
}

/// `definition` is a `strop._plugins._Definition`.
class PythonOperator : public Operator {
 public:
  PythonOperator(Shared definition, const Node& node) : definition_(std::move(definition)) {
    in_python([&] {
      const nb::dict attributes;
      for (const Attribute& attribute : node.attributes)
        attributes[to_str(attribute.name)] = attribute_value(attribute);
      attributes_ = share(attributes);
    });
  }

  void infer(Facts in, std::span<Fact> out) const override {
    bool is_sized = true;
    for (size_t i = 0; i < in.size(); ++i) {
      if (!in.has(i)) continue;
      require_tensor(in[i]);
      if (in[i].dtype == DType::kUndefined || !in[i].shape) throw Unknown();
      is_sized &= in[i].has_static_shape();
    }
    in_python([&] {
      nb::list types;
      for (size_t i = 0; i < in.size(); ++i) types.append(in.has(i) ? type_of(in[i]) : nb::none());
      const nb::object results = call("types", types, out.size());
      for (size_t i = 0; i < out.size(); ++i) {
        Lenders lenders;
        out[i] = Fact(from_python(results[i][0], {}, lenders).dtype(), {});
        for (const nb::handle size : nb::object(results[i][1]))
          out[i].shape->push_back(size.is_none() ? Dim::unknown() : Dim(nb::cast<int64_t>(size)));
        if (is_sized && !out[i].has_static_shape()) fail("its infer function left a size of output {} unknown", i);
      }
    });
  }

  void reference(const Call& run) const override {
    in_python([&] {
      // Copies, since the function may keep or change what it is given.
      nb::list arrays;
      for (size_t i = 0; i < run.in.size(); ++i)
        arrays.append(run.in.has(i) ? to_python(run.in[i].clone()) : nb::none());
      const nb::object results = call("arrays", arrays, run.out.size());
      for (size_t i = 0; i < run.out.size(); ++i) {
        Lenders lenders;
        const Tensor result = from_python(results[i], {.name = fmt::format("output {}", i)}, lenders);
        if (result.dtype() != run.out[i].dtype() || result.shape() != run.out[i].shape())
          fail("output {} is {}, but was inferred to be {}", i, describe(result), describe(run.out[i]));
        run.out[i] = result.clone();
      }
    });
  }

 private:
  /// An array with no elements carries the element type.
  static nb::object type_of(const Fact& fact) {
    const auto size = [](const Dim& dim) { return dim.is_constant() ? nb::cast(dim.value()) : nb::none(); };
    return nb::make_tuple(to_python(Tensor(fact.dtype, {0})), list_of(fact.dims(), size));
  }

  nb::object call(const char* method, const nb::list& inputs, size_t output_count) const {
    return nb::handle(definition_.get()).attr(method)(inputs, nb::handle(attributes_.get()), output_count);
  }

  Shared definition_;
  Shared attributes_;
};

void define_operator(nb::handle domain, nb::handle op_type, nb::handle definition) {
  define_custom_operator(from_str(domain), from_str(op_type), [shared = share(definition)](const Node& node) {
    return std::make_shared<PythonOperator>(shared, node);
  });
}

}  // namespace

void bind_plugins(nb::module_& module) {
  module.def("load_plugin", [](nb::handle path) { load_plugin(to_path(path)); });
  module.def("define_operator", define_operator);
}

}  // namespace strop::python
