// Losses, initialisers and the other functions of ebb.nn that are not operators.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include "bindings.h"
#include "ebb/nn/functional.h"
#include "ebb/nn/init.h"
#include "ebb/nn/recurrent.h"
#include "ebb/nn/utils.h"
#include "operators/autocast.h"

namespace ebb::python {
namespace {

void add_functional(nb::module_& m) {
  using namespace nn::functional;
  m.def("hardtanh", &hardtanh);
  m.def("relu6", &relu6);
  m.def("embedding", &nn::functional::embedding, "input"_a, "weight"_a, "padding_idx"_a = nb::none(),
        nb::kw_only(), "sparse"_a = false);
  m.def("dropout2d", &dropout2d);
  m.def("normalize", &normalize, "input"_a, "p"_a = 2.0, "dim"_a = 1, "eps"_a = 1e-12);
  m.def("cosine_similarity", &cosine_similarity, "x1"_a, "x2"_a, "dim"_a = 1, "eps"_a = 1e-8);
  m.def("one_hot", &one_hot, "tensor"_a, "num_classes"_a = -1);

  // PyTorch has deprecated arguments before these, so they go by keyword alone.
  const auto keywords = nb::kw_only();
  const auto weight = "weight"_a = nb::none();
  const auto reduction = "reduction"_a = "mean";
  const auto in_float32 = [](auto* loss) { return autocast(loss, DType::kFloat32); };
  m.def("cross_entropy", in_float32(&cross_entropy), "input"_a, "target"_a, weight, keywords,
        "ignore_index"_a = -100, reduction, "label_smoothing"_a = 0.0);
  m.def("nll_loss", in_float32(&nll_loss), "input"_a, "target"_a, weight, keywords, "ignore_index"_a = -100,
        reduction);
  m.def("mse_loss", in_float32(&mse_loss), "input"_a, "target"_a, keywords, reduction);
  m.def("l1_loss", in_float32(&l1_loss), "input"_a, "target"_a, keywords, reduction);
  m.def("smooth_l1_loss", in_float32(&smooth_l1_loss), "input"_a, "target"_a, keywords, reduction,
        "beta"_a = 1.0);
  m.def("huber_loss", in_float32(&huber_loss), "input"_a, "target"_a, reduction, "delta"_a = 1.0);
  m.def("binary_cross_entropy", in_float32(&binary_cross_entropy), "input"_a, "target"_a, weight, keywords,
        reduction);
  m.def("binary_cross_entropy_with_logits", in_float32(&binary_cross_entropy_with_logits), "input"_a,
        "target"_a, weight, keywords, reduction, "pos_weight"_a = nb::none());
  m.def("kl_div", in_float32(&kl_div), "input"_a, "target"_a, keywords, reduction, "log_target"_a = false);
  m.def("ctc_loss", in_float32(&ctc_loss));
}

void add_initializers(nb::module_& m) {
  namespace init = nn::init;
  m.def("calculate_gain", &init::calculate_gain, "nonlinearity"_a, "param"_a = nb::none());
  m.def("init_constant", &init::constant_);
  m.def("init_eye", &init::eye_);
  m.def("init_uniform", &init::uniform_);
  m.def("init_normal", &init::normal_);
  m.def("init_trunc_normal", &init::trunc_normal_);
  m.def("init_xavier_uniform", &init::xavier_uniform_);
  m.def("init_xavier_normal", &init::xavier_normal_);
  m.def("init_kaiming_uniform", &init::kaiming_uniform_);
  m.def("init_kaiming_normal", &init::kaiming_normal_);
  m.def("init_orthogonal", &init::orthogonal_);
}

}  // namespace

EBB_BINDINGS(m) {
  add_functional(m);
  add_initializers(m);
  m.def("clip_grad_norm_", &nn::utils::clip_grad_norm_);
  m.def("clip_grad_value_", &nn::utils::clip_grad_value_);
  m.def("pack_padded_sequence",
        [](const Tensor& x, const Tensor& lengths, bool batch_first, bool enforce_sorted) {
          const nn::PackedSequence packed = nn::pack_padded_sequence(x, lengths, batch_first, enforce_sorted);
          return Tensors{packed.data, packed.batch_sizes, packed.sorted_indices, packed.unsorted_indices};
        });
  m.def(
      "pad_packed_sequence",
      [](const Tensor& data, const Tensor& batch_sizes, const Tensor& unsorted_indices, bool batch_first,
         double padding_value, std::optional<int64_t> total_length) {
        return nn::pad_packed_sequence({data, batch_sizes, {}, unsorted_indices}, batch_first, padding_value,
                                       total_length);
      },
      "data"_a, "batch_sizes"_a, "unsorted_indices"_a.none(), "batch_first"_a, "padding_value"_a,
      "total_length"_a.none());
}

}  // namespace ebb::python
