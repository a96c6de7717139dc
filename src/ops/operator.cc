#include "ops/operator.h"

#include <algorithm>
#include <tuple>

#include "ops/families.h"

namespace strop {
namespace {

double element_total(const Fact& fact) {
  return fact.has_static_shape() ? static_cast<double>(fact.size().value()) : 0;
}

void require_type(const Fact& fact, bool satisfied, std::string_view expected) {
  if (!satisfied && fact.dtype != DType::kUndefined) fail("expected {}, but got {}", expected, describe(fact));
}

auto key_of(const Registry::Entry& entry) { return std::tie(entry.domain, entry.op_type, entry.since); }

bool precedes(const Registry::Entry& a, const Registry::Entry& b) { return key_of(a) < key_of(b); }

}  // namespace

Cost Operator::cost(Facts in, std::span<const Fact> out) const {
  Cost cost{.flops = element_total(out[0])};
  const auto touch = [&](const Fact& fact) {
    cost.bytes += element_total(fact) * static_cast<double>(size_of(fact.dtype));
  };
  for (size_t i = 0; i < in.size(); ++i) {
    if (in.has(i)) touch(in[i]);
  }
  for (const Fact& fact : out) touch(fact);
  return reads_only_shapes ? Cost{} : cost;
}

const Registry& Registry::standard() {
  static const Registry registry = [] {
    Registry all;
    for (const auto family : {register_math, register_tensor, register_neural, register_control, register_special,
                              register_ml, register_quantized, register_transformer}) {
      family(all);
    }
    std::sort(all.entries_.begin(), all.entries_.end(), precedes);
    return all;
  }();
  return registry;
}

const Registry::Entry* Registry::find(std::string_view domain, std::string_view op_type, int version) const {
  const auto after =
      std::upper_bound(entries_.begin(), entries_.end(), Entry{domain, op_type, version, nullptr}, precedes);
  if (after == entries_.begin()) return nullptr;
  const Entry& entry = *(after - 1);
  return entry.domain == domain && entry.op_type == op_type ? &entry : nullptr;
}

std::shared_ptr<const Operator> Registry::share(const Operator* op) { return std::shared_ptr<const Operator>(op); }

void require_numeric(const Fact& fact) { require_type(fact, is_numeric(fact.dtype), "numbers"); }
void require_float(const Fact& fact) { require_type(fact, is_float(fact.dtype), "floats"); }
void require_integer(const Fact& fact) { require_type(fact, is_integer(fact.dtype), "integers"); }
void require_dtype(const Fact& fact, DType dtype) { require_type(fact, fact.dtype == dtype, name_of(dtype)); }
void require_tensor(const Fact& fact) { require_type(fact, !is_container(fact.dtype), "a tensor"); }

void require_same_dtype(const Fact& a, const Fact& b) {
  if (a.dtype != b.dtype && a.dtype != DType::kUndefined && b.dtype != DType::kUndefined) {
    fail("{} and {} must have the same element type", describe(a), describe(b));
  }
}

void require_rank(const Fact& fact, size_t rank, std::string_view what) {
  if (fact.rank() != rank) fail("{} must have rank {}, but is {}", what, rank, describe(fact));
}

void require_shape(const Fact& fact, const Dims& dims, std::string_view what) {
  if (fact.dtype != DType::kUndefined) require_tensor(fact);
  if (fact.shape && !may_equal(*fact.shape, dims)) {
    fail("{} must have shape {}, but is {}", what, to_string(dims), describe(fact));
  }
}

void require_broadcasts_to(const Fact& fact, const Dims& dims, std::string_view what) {
  require_tensor(fact);
  if (!fact.shape) return;
  const auto fits = [](const Dim& own, const Dim& wanted) { return may_equal(own, 1) || may_equal(own, wanted); };
  if (fact.rank() > dims.size() || !std::equal(fact.shape->rbegin(), fact.shape->rend(), dims.rbegin(), fits)) {
    fail("{} must broadcast to {}, but is {}", what, to_string(dims), describe(fact));
  }
}

}  // namespace strop
