#include "ops/indexing/embedding.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "bindings.h"
#include "core/check.h"
#include "nn/weights.h"
#include "ops/sparse.h"
#include "optim/sparse_update.h"

namespace ebb::python {

EBB_BINDINGS(m) {
  m.def(
      "pool_rows",
      [](const Tensor& ids, const Tensor& weight, const Tensor& offsets, bool include_last_offset,
         const Tensor& lengths, std::string_view mode, const Tensor& per_sample_weights,
         std::optional<int64_t> padding_idx, bool sparse, std::optional<DType> dtype, std::string name) {
        return embedding_bag(ids, weight, {offsets, include_last_offset, lengths}, mode, per_sample_weights,
                             {padding_idx, sparse, dtype, std::move(name)});
      },
      "input"_a, "weight"_a, "offsets"_a.none(), "include_last_offset"_a, "lengths"_a.none(), "mode"_a,
      "per_sample_weights"_a.none(), "padding_idx"_a.none(), "sparse"_a, "dtype"_a.none(), "name"_a);
  m.def(
      "forward_bags",
      [](nn::Module& module, const Tensor& ids, const Tensor& offsets, const Tensor& weights,
         const Tensor& lengths) { return module.forward_all({ids, offsets, weights, lengths}).at(0); },
      "module"_a, "input"_a, "offsets"_a.none(), "per_sample_weights"_a.none(), "lengths"_a.none());
  m.def("require_table_grad", &nn::require_table_grad, "table"_a);
  m.def("table_width", [](const Tensor& table) { return table_type(table).shape[1].value(); }, "table"_a);
  m.def("state_shape", &optim::state_shape, "name"_a, "parameter"_a);
  m.def("segment_sum", &segment_sum, "input"_a, "lengths"_a);
  m.def("segment_mean", &segment_mean, "input"_a, "lengths"_a);
  m.def("quantize_rows", &quantize_rows, "table"_a);
  m.def("dequantize_rows", &dequantize_rows, "table"_a);
  m.def("is_sparse", &is_sparse, "input"_a);
  m.def("lookups_of", [](const Tensor& gradient) {
    require(is_sparse(gradient), "lookups_of: the tensor is dense");
    nb::list lookups;
    for (const RowGradients& part : *sparse_parts(gradient)) {
      lookups.append(nb::make_tuple(part.rows, part.skipped));
    }
    return lookups;
  });
  m.def("to_dense", &to_dense, "input"_a);
}

}  // namespace ebb::python
