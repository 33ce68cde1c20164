#pragma once

#include "nn/onnx_module.h"
#include "train/dataset.h"

namespace ebb::train {

/// A model with a loss on its first output. A batch is the model's inputs, the target, and one float32 by
/// which the mean loss is multiplied.
class Objective {
 public:
  /// `rows` has the type of one row of each input and of the target, as they are stored. Without the last,
  /// the target is whatever suits the loss.
  Objective(nn::OnnxModule& model, const std::string& loss, std::vector<Type> rows);

  /// The rows that the model takes at once, if it leaves no choice. Fewer are padded.
  std::optional<int64_t> fixed_rows() const { return fixed_rows_; }
  /// Tensors of the types of a batch, with no elements.
  Tensors batch_like(int64_t rows) const;
  bool has_accuracy() const { return has_labels_ || loss_ == "bce"; }

  Tensor loss(TensorList batch) const;
  /// The loss and the share of right answers, both multiplied as the batch says.
  Tensor scores(TensorList batch) const;

  /// Reads all the targets, and names the first that the loss cannot take.
  void check_targets(const Dataset& data) const;
  /// Throws unless the rows are like those that it was made with.
  void check_rows(const Dataset& data) const;

 private:
  void adopt_input(size_t column);
  void adopt_target(const Shape& predicted);
  Shape predicted_row() const;
  Tensor predict(TensorList batch) const;
  Tensor mean_loss(const Tensor& predicted, const Tensor& target) const;

  nn::OnnxModule& model_;
  std::string loss_;
  std::vector<Type> rows_;  // As batches hold them.
  std::optional<int64_t> fixed_rows_;
  std::optional<int64_t> class_axis_;
  int64_t classes_ = 0;
  bool has_labels_ = false;
};

}  // namespace ebb::train
