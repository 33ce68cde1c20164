#pragma once

#include <optional>
#include <string_view>

#include "ebb/ops/elementwise.h"
#include "ebb/ops/normalization.h"

#pragma GCC visibility push(default)

// What PyTorch keeps in nn.functional and is not an operator of its own: losses and rarer activations.
namespace ebb::nn::functional {

Tensor hardtanh(const Tensor& x, double min_val = -1, double max_val = 1);
Tensor relu6(const Tensor& x);
/// The rows of `weight` at `ids`. The row `padding_idx` gets no gradient.
Tensor embedding(const Tensor& ids, const Tensor& weight, std::optional<int64_t> padding_idx = {},
                 bool sparse = false);
/// Drops whole channels of [batch, channels, spatial...].
Tensor dropout2d(const Tensor& x, double p = 0.5, bool training = true);
Tensor normalize(const Tensor& x, double p = 2, int64_t dim = 1, double eps = 1e-12);
Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, int64_t dim = 1, double eps = 1e-8);
/// -1 classes means one more than the largest label.
Tensor one_hot(const Tensor& labels, int64_t num_classes = -1);

// In every loss, `reduction` is "mean", "sum" or "none".

/// `logits` is [classes] or [batch, classes, ...]. `target` holds class indices, or probabilities.
Tensor cross_entropy(const Tensor& logits, const Tensor& target, const Tensor& weight = {},
                     int64_t ignore_index = -100, std::string_view reduction = "mean",
                     double label_smoothing = 0);
Tensor nll_loss(const Tensor& log_probs, const Tensor& target, const Tensor& weight = {},
                int64_t ignore_index = -100, std::string_view reduction = "mean");

// These need `x` and `target` to have one shape, since broadcasting them is nearly always a mistake.
Tensor mse_loss(const Tensor& x, const Tensor& target, std::string_view reduction = "mean");
Tensor l1_loss(const Tensor& x, const Tensor& target, std::string_view reduction = "mean");
Tensor smooth_l1_loss(const Tensor& x, const Tensor& target, std::string_view reduction = "mean",
                      double beta = 1);
Tensor huber_loss(const Tensor& x, const Tensor& target, std::string_view reduction = "mean",
                  double delta = 1);
Tensor binary_cross_entropy(const Tensor& x, const Tensor& target, const Tensor& weight = {},
                            std::string_view reduction = "mean");
Tensor binary_cross_entropy_with_logits(const Tensor& x, const Tensor& target, const Tensor& weight = {},
                                        std::string_view reduction = "mean", const Tensor& pos_weight = {});
/// Also takes the reduction "batchmean".
Tensor kl_div(const Tensor& log_probs, const Tensor& target, std::string_view reduction = "mean",
              bool log_target = false);

/// `log_probs` is [steps, batch, classes]. `targets` is [batch, longest], or the targets end to end.
Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, int64_t blank = 0, std::string_view reduction = "mean",
                bool zero_infinity = false);

}  // namespace ebb::nn::functional

#pragma GCC visibility pop
