// The operators of include/ebb/ops, under their C++ names and with PyTorch's keywords. Those that are listed
// in `__all__` are public as they are; the Python package adapts the others' arguments.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include "bindings.h"
#include "ebb/ops/creation.h"
#include "ebb/ops/in_place.h"
#include "ebb/ops/indexing.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/products.h"
#include "ebb/ops/random.h"
#include "ebb/ops/reduction.h"
#include "ebb/ops/view.h"
#include "operators/autocast.h"
#include "ops/movement/diagonal_unfold.h"
#include "ops/rules.h"

namespace ebb::python {
namespace {

template <class Signature>
using Table = std::initializer_list<std::pair<const char*, Signature*>>;

#define EBB_NAMED(function) {#function, function}

const Table<Tensor(const Tensor&)> kUnary = {
    EBB_NAMED(abs),     EBB_NAMED(neg),   EBB_NAMED(sign),        EBB_NAMED(floor),
    EBB_NAMED(ceil),    EBB_NAMED(round), EBB_NAMED(trunc),       EBB_NAMED(square),
    EBB_NAMED(sqrt),    EBB_NAMED(rsqrt), EBB_NAMED(reciprocal),  EBB_NAMED(exp),
    EBB_NAMED(expm1),   EBB_NAMED(log),   EBB_NAMED(log1p),       EBB_NAMED(sin),
    EBB_NAMED(cos),     EBB_NAMED(tan),   EBB_NAMED(asin),        EBB_NAMED(acos),
    EBB_NAMED(atan),    EBB_NAMED(sinh),  EBB_NAMED(cosh),        EBB_NAMED(tanh),
    EBB_NAMED(asinh),   EBB_NAMED(acosh), EBB_NAMED(atanh),       EBB_NAMED(erf),
    EBB_NAMED(isnan),   EBB_NAMED(isinf), EBB_NAMED(isfinite),    EBB_NAMED(logical_not),
    EBB_NAMED(sigmoid), EBB_NAMED(relu),  EBB_NAMED(bitwise_not), EBB_NAMED(frac),
    EBB_NAMED(exp2),    EBB_NAMED(log2),  EBB_NAMED(log10)};

const Table<Tensor(const Operand&, const Operand&)> kBinary = {EBB_NAMED(mul),
                                                               EBB_NAMED(remainder),
                                                               EBB_NAMED(fmod),
                                                               EBB_NAMED(atan2),
                                                               EBB_NAMED(maximum),
                                                               EBB_NAMED(minimum),
                                                               EBB_NAMED(eq),
                                                               EBB_NAMED(ne),
                                                               EBB_NAMED(lt),
                                                               EBB_NAMED(le),
                                                               EBB_NAMED(gt),
                                                               EBB_NAMED(ge),
                                                               EBB_NAMED(logical_and),
                                                               EBB_NAMED(logical_or),
                                                               EBB_NAMED(logical_xor),
                                                               EBB_NAMED(bitwise_and),
                                                               EBB_NAMED(bitwise_or),
                                                               EBB_NAMED(bitwise_xor),
                                                               EBB_NAMED(bitwise_left_shift),
                                                               EBB_NAMED(bitwise_right_shift)};

const Table<Tensor(const Tensor&, IntList, bool)> kReductions = {
    EBB_NAMED(sum),  EBB_NAMED(mean), EBB_NAMED(prod), EBB_NAMED(amax),
    EBB_NAMED(amin), EBB_NAMED(all),  EBB_NAMED(any),  EBB_NAMED(logsumexp)};

/// Calls `combine(alpha * other)`.
template <class Combine>
Tensor with_alpha(const Operand& other, const std::optional<Scalar>& alpha, const Combine& combine) {
  if (!alpha || alpha->to_double() == 1) return combine(other);
  if (other.tensor()) return combine(mul(other, *alpha));
  const Scalar& number = other.number();
  if (is_floating(number.dtype()) || is_floating(alpha->dtype())) {
    return combine(number.to_double() * alpha->to_double());
  }
  return combine(number.integer() * alpha->integer());
}

/// PyTorch takes NumPy's keyword too.
std::optional<int64_t> dim_or_axis(std::optional<int64_t> dim, std::optional<int64_t> axis) {
  if (dim && axis) throw nb::type_error("give either dim or axis, not both");
  return dim ? dim : axis;
}

class Publisher {
 public:
  explicit Publisher(nb::module_& m) : module_(m) { m.attr("__all__") = names_; }

  template <class Function, class... Extra>
  void operator()(const char* name, Function function, const Extra&... extra) {
    module_.def(name, function, extra...);
    names_.append(name);
  }

 private:
  nb::module_& module_;
  nb::list names_;
};

void bind_elementwise(nb::module_& m, Publisher& publish) {
  for (const auto& [name, function] : kUnary) publish(name, function, "input"_a);
  for (const auto& [name, function] : kBinary) publish(name, function, "input"_a, "other"_a);
  for (const auto& [name, function] :
       Table<Tensor(const Operand&, const Operand&)>{EBB_NAMED(add), EBB_NAMED(sub)}) {
    publish(
        name,
        [combine = function](const Operand& x, const Operand& other, const std::optional<Scalar>& alpha) {
          return with_alpha(other, alpha, [&](const Operand& y) { return combine(x, y); });
        },
        "input"_a, "other"_a, nb::kw_only(), "alpha"_a = nb::none());
  }
  for (const auto& [name, function] :
       Table<const Tensor&(const Tensor&, const Operand&)>{EBB_NAMED(add_), EBB_NAMED(sub_)}) {
    m.def(
        name,
        [combine = function](const Tensor& x, const Operand& other, const std::optional<Scalar>& alpha) {
          return with_alpha(other, alpha, [&](const Operand& y) { return combine(x, y); });
        },
        "input"_a, "other"_a, nb::kw_only(), "alpha"_a = nb::none());
  }
  m.def("mul_", &mul_, "input"_a, "other"_a);
  publish(
      "div",
      [](const Operand& a, const Operand& b, std::optional<std::string_view> mode) {
        return div(a, b, mode.value_or(""));
      },
      "input"_a, "other"_a, nb::kw_only(), "rounding_mode"_a = nb::none());
  publish("pow", &pow, "input"_a, "exponent"_a);
  publish("clamp", &clamp, "input"_a, "min"_a = nb::none(), "max"_a = nb::none());
  publish("nan_to_num", &nan_to_num, "input"_a, "nan"_a = 0.0, "posinf"_a = nb::none(),
          "neginf"_a = nb::none());
  publish("masked_fill", &masked_fill, "input"_a, "mask"_a, "value"_a);
  publish("lerp", &lerp, "input"_a, "end"_a, "weight"_a);
  publish("addcmul", &addcmul, "input"_a, "tensor1"_a, "tensor2"_a, nb::kw_only(), "value"_a = 1);
  publish("addcdiv", &addcdiv, "input"_a, "tensor1"_a, "tensor2"_a, nb::kw_only(), "value"_a = 1);
  publish("logaddexp", &logaddexp, "input"_a, "other"_a);
  publish("isclose", &isclose, "input"_a, "other"_a, "rtol"_a = 1e-5, "atol"_a = 1e-8, "equal_nan"_a = false);
  publish("promote_types", &promote_types, "type1"_a, "type2"_a);
  publish("result_type", &result_type, "input"_a, "other"_a);
  m.def("where", &where, "condition"_a, "input"_a, "other"_a);
}

void bind_reductions(nb::module_& m, Publisher& publish) {
  for (const auto& [name, function] : kReductions) {
    publish(
        name,
        [reduce = function](const Tensor& x, const std::optional<Ints>& dims, bool keepdim,
                            std::optional<DType> dtype, IntList axis, bool keepdims) {
          // No axes means all of them, except to these two, which also keep a mask of bytes as one.
          const bool is_logical = reduce == all || reduce == any;
          if (is_logical && x.dtype() == DType::kUInt8) dtype = DType::kUInt8;
          if (is_logical && dims && dims->empty()) {
            return to(reduce(unsqueeze(x, 0), {0}, false), dtype.value_or(DType::kBool));
          }
          const Ints dim = dims.value_or(Ints());
          if (!dim.empty() && !axis.empty()) throw nb::type_error("give either dim or axis, not both");
          const Tensor result =
              reduce(dtype ? to(x, *dtype) : x, dim.empty() ? axis : IntList(dim), keepdim || keepdims);
          return dtype ? to(result, *dtype) : result;
        },
        "input"_a, "dim"_a = nb::none(), "keepdim"_a = false, nb::kw_only(), "dtype"_a = nb::none(),
        "axis"_a = nb::none(), "keepdims"_a = false);
  }
  for (const auto& [name, function] :
       Table<Tensor(const Tensor&, std::optional<int64_t>, bool)>{EBB_NAMED(argmax), EBB_NAMED(argmin)}) {
    publish(
        name,
        [find = function](const Tensor& x, std::optional<int64_t> dim, bool keepdim,
                          std::optional<int64_t> axis) { return find(x, dim_or_axis(dim, axis), keepdim); },
        "input"_a, "dim"_a = nb::none(), "keepdim"_a = false, nb::kw_only(), "axis"_a = nb::none());
  }
  m.def("var", &var, "input"_a, "dim"_a.none(), "correction"_a, "keepdim"_a);
  m.def("stddev", &stddev, "input"_a, "dim"_a.none(), "correction"_a, "keepdim"_a);
  m.def("max_with_indices", &max_with_indices, "input"_a, "dim"_a, "keepdim"_a);
  m.def("min_with_indices", &min_with_indices, "input"_a, "dim"_a, "keepdim"_a);
  m.def("norm", &norm, "input"_a, "p"_a, "dim"_a.none(), "keepdim"_a);
  m.def("sum_to_size", &sum_to_size, "input"_a, "size"_a);
  m.def("cumsum", &cumsum, "input"_a, "dim"_a);
  m.def("cumprod", &cumprod, "input"_a, "dim"_a);
}

void bind_movement(nb::module_& m, Publisher& publish) {
  m.def("reshape", &reshape, "input"_a, "shape"_a);
  m.def("expand", &expand, "input"_a, "size"_a);
  m.def("repeat", &repeat, "input"_a, "repeats"_a);
  m.def("permute", &permute, "input"_a, "dims"_a);
  m.def("flip", &flip, "input"_a, "dims"_a);
  m.def("split", &split, "input"_a, "split_size"_a, "dim"_a = 0);
  m.def("broadcast_shapes",
        [](const Shape& a, const Shape& b) { return broadcast_shapes("broadcast", a, b); });
  m.def("to", &to, "input"_a, "dtype"_a);
  m.def("pad", &pad, "input"_a, "pad"_a, "mode"_a = "constant", "value"_a = 0);
  publish("flatten", &flatten, "input"_a, "start_dim"_a = 0, "end_dim"_a = -1);
  publish(
      "squeeze",
      [](const Tensor& x, const std::optional<Ints>& dims) {
        return dims && dims->empty() ? expand(x, x.shape()) : squeeze(x, dims.value_or(Ints()));
      },
      "input"_a, "dim"_a = nb::none());
  publish("diagonal", &diagonal, "input"_a, "offset"_a = 0, "dim1"_a = 0, "dim2"_a = 1);
  m.def("unfold", &unfold, "input"_a, "dimension"_a, "size"_a, "step"_a);
  publish("unsqueeze", &unsqueeze, "input"_a, "dim"_a);
  publish("transpose", &transpose, "input"_a, "dim0"_a, "dim1"_a);
  publish("movedim", &movedim, "input"_a, "source"_a, "destination"_a);
  publish("narrow", &narrow, "input"_a, "dim"_a, "start"_a, "length"_a);
  publish("select", &select, "input"_a, "dim"_a, "index"_a);
  publish("split_with_sizes", &split_with_sizes, "input"_a, "split_sizes"_a, "dim"_a = 0);
  publish("chunk", &chunk, "input"_a, "chunks"_a, "dim"_a = 0);
  publish("unbind", &unbind, "input"_a, "dim"_a = 0);
  m.def("clone", &clone, "input"_a);
  for (const auto& [name, function] : Table<Tensor(TensorList, int64_t)>{EBB_NAMED(cat), EBB_NAMED(stack)}) {
    publish(
        name,
        [join = function](TensorList tensors, std::optional<int64_t> dim, std::optional<int64_t> axis) {
          return join(tensors, dim_or_axis(dim, axis).value_or(0));
        },
        "tensors"_a, "dim"_a = nb::none(), nb::kw_only(), "axis"_a = nb::none());
  }
  publish("roll", &roll, "input"_a, "shifts"_a, "dims"_a = nb::none());
  publish("tril", &tril, "input"_a, "diagonal"_a = 0);
  publish("triu", &triu, "input"_a, "diagonal"_a = 0);
}

void bind_indexing(nb::module_& m, Publisher& publish) {
  publish("index_select", &index_select, "input"_a, "dim"_a, "index"_a);
  publish("gather", &gather, "input"_a, "dim"_a, "index"_a);
  publish("bucketize", &bucketize, "input"_a, "boundaries"_a, nb::kw_only(), "out_int32"_a = false,
          "right"_a = false);
  publish("searchsorted", &searchsorted, "sorted_sequence"_a, "input"_a, nb::kw_only(), "out_int32"_a = false,
          "right"_a = false);
  m.def("index_add", &index_add, "input"_a, "dim"_a, "index"_a, "source"_a);
  m.def("scatter", &scatter, "input"_a, "dim"_a, "index"_a, "src"_a, "reduce"_a = "");
  m.def("index_put", &index_put, "input"_a, "indices"_a, "values"_a, "reduce"_a = "");
  m.def("nonzero", &nonzero, "input"_a);
  m.def("sort", &sort, "input"_a, "dim"_a, "descending"_a);
  m.def("topk", &topk, "input"_a, "k"_a, "dim"_a, "largest"_a);
}

void bind_creation(nb::module_& m) {
  m.def("full", &full, "size"_a, "value"_a, "dtype"_a = nb::none());
  m.def("full_like", &full_like, "input"_a, "value"_a);
  m.def("arange", &arange, "start"_a, "end"_a, "step"_a = 1, "dtype"_a = nb::none());
  m.def("eye", &eye, "n"_a, "m"_a, "dtype"_a);
  m.def("manual_seed", &manual_seed, "seed"_a);
  m.def("rand", &rand, "size"_a, "dtype"_a);
  m.def("randn", &randn, "size"_a, "dtype"_a);
  m.def("randint", &randint, "low"_a, "high"_a, "size"_a, "dtype"_a);
  m.def("randperm", &randperm, "n"_a);
  m.def("bernoulli", &bernoulli, "input"_a);
  m.def("multinomial", &multinomial, "input"_a, "num_samples"_a, "replacement"_a);
  m.def("get_rng_state", &get_rng_state);
  m.def("set_rng_state", &set_rng_state, "new_state"_a);
  m.def("uniform_", &uniform_, "input"_a, "a"_a = 0.0, "b"_a = 1.0);
  m.def("normal_", &normal_, "input"_a, "mean"_a = 0.0, "std"_a = 1.0);
}

}  // namespace

EBB_BINDINGS(m) {
  Publisher publish(m);
  bind_elementwise(m, publish);
  bind_reductions(m, publish);
  bind_movement(m, publish);
  bind_indexing(m, publish);
  bind_creation(m);
  publish("matmul", autocast(&matmul), "input"_a, "other"_a);
  m.def("einsum", autocast(&einsum), "equation"_a, "operands"_a);
}

}  // namespace ebb::python
