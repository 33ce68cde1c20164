#pragma once

#include "core/function_ref.h"
#include "nn/onnx_module.h"
#include "train/dataset.h"
#include "train/ending.h"
#include "train/settings.h"

namespace ebb::train {

/// A model with a loss on its first output. A batch is a list of tensors: the model's inputs, the target, and
/// a float32 scalar by which the mean loss is multiplied, which is the batch's share of its step.
class Objective {
 public:
  /// `rows` has the type of one row of each input and of the target, as they are stored. Without the last,
  /// the target is whatever suits the loss. If the rows differ in length, that size is `any_length`.
  Objective(nn::OnnxModule& model, const Settings& settings, std::vector<Type> rows);

  static Dim any_length();

  /// The name of the loss and, for cross-entropy, its axis.
  std::string description() const;
  /// The final sigmoid or softmax that was removed for the loss, if any.
  Ending undone_ending() const { return undone_ending_; }
  /// The batch size, if the model fixes it. A smaller batch is then padded.
  std::optional<int64_t> fixed_rows() const { return fixed_rows_; }
  /// Tensors of the types of a batch, with no elements.
  Tensors batch_like(const Dim& rows, const Dim& length = 0, const Dim& tokens = 0) const;
  /// Puts the two inputs of `TunedModel::skip_padding` before the target of each batch. The spans have a row
  /// for each of `fixed_rows`, if there are any.
  void take_spans() { takes_spans_ = true; }
  bool has_accuracy() const { return has_labels_ || loss_ == "bce"; }

  Tensor loss(TensorList batch) const;
  /// The loss and the accuracy, both multiplied by the batch's scalar.
  Tensor scores(TensorList batch) const;
  /// Makes `scores` go on with a number for each column of an output of two axes: the share of all rows that
  /// are of that class and right, or the accuracy of that label, or the mean absolute error of that number.
  void score_each_column() { scores_columns_ = true; }

  /// Reads all the targets, and names the first that the loss cannot take.
  void check_targets(const Dataset& data) const;
  /// Whether any label is marked as missing.
  bool lacks_labels(const Dataset& data) const;
  /// Counts the labels that are not missing, in the rows from `row_at(0)` to `row_at(count - 1)`.
  int64_t count_labels(const Dataset& data, int64_t count, FunctionRef<int64_t(int64_t)> row_at) const;
  /// Throws unless the data's rows have the types that the constructor was given.
  void check_rows(const Dataset& data) const;

 private:
  void adopt_input(size_t column);
  void undo_ending();
  void choose_class_axis(int64_t axis, int64_t rank);
  void adopt_target(const Shape& declared, const Shape& predicted);
  void adopt_classes(const Shape& declared, const Shape& predicted);
  Shape predicted_row() const;
  void for_each_target(const Dataset& data, int64_t count, FunctionRef<int64_t(int64_t)> row_at,
                       FunctionRef<void(int64_t row, std::span<const double> target)> visit) const;
  void check_probabilities(int64_t row, std::span<const double> target) const;
  Tensor predict(TensorList batch) const;
  Tensor column_scores(const Tensor& predicted, const Tensor& target) const;
  Tensor mean_loss(const Tensor& predicted, const Tensor& target) const;

  nn::OnnxModule& model_;
  std::string loss_;
  std::vector<Type> rows_;  // The type of one row of each input and of the target, in a batch.
  std::optional<int64_t> fixed_rows_;
  std::optional<int64_t> class_axis_;
  int64_t classes_ = 0;
  int64_t class_stride_ = 1;
  Ending undone_ending_ = Ending::kNone;
  bool has_labels_ = false;
  bool has_softmax_ = false;
  bool is_axis_assumed_ = false;
  bool scores_columns_ = false;
  bool takes_spans_ = false;
};

}  // namespace ebb::train
