#include "train/objective.h"

#include <cmath>

#include "core/check.h"
#include "core/sizes/symbolic.h"
#include "ebb/nn/functional.h"
#include "ebb/ops/creation.h"
#include "ebb/ops/indexing.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/reduction.h"
#include "ebb/ops/view.h"
#include "graph/rewrite.h"
#include "graph/tracer.h"
#include "runtime/run/replay.h"

namespace ebb::train {
namespace {

constexpr int64_t kIgnored = -100;

constexpr auto kInOrder = [](int64_t i) { return i; };

/// The last axis that is longer than 1, counting the batch's.
int64_t last_long_axis(const Shape& row) {
  int64_t axis = row.rank();
  while (axis > 1 && row[axis - 1] == 1) --axis;
  return axis;
}

}  // namespace

Objective::Objective(nn::OnnxModule& model, const Settings& settings, std::vector<Type> rows)
    : model_(model), loss_(settings.loss), rows_(std::move(rows)) {
  require(!model.inputs().empty(), "the model has no inputs");
  for (size_t column = 0; column < model.inputs().size(); ++column) adopt_input(column);
  if (loss_.empty()) {
    const bool is_binary = find_ending(*model.graphs()[0]) == Ending::kSigmoid;
    loss_ = is_binary ? "bce" : predicted_row().numel() == 1 ? "mse" : "cross-entropy";
  }
  undo_ending();
  const Shape predicted = predicted_row();
  if (settings.class_axis) choose_class_axis(*settings.class_axis, predicted.rank() + 1);
  adopt_target(model.graph().outputs[0].second.shape(), predicted);
}

Dim Objective::any_length() { return Dim::symbol("length of a row"); }

std::string Objective::description() const {
  return class_axis_ ? fmt::format("{} along axis {}", loss_, *class_axis_) : loss_;
}

void Objective::undo_ending() {
  if (loss_ != "mse") undone_ending_ = find_ending(*model_.graphs()[0]);
  for (Graph* graph : model_.graphs()) {
    if (loss_ == "cross-entropy") class_axis_ = end_at_class_logits(*graph);
    if (loss_ == "bce") end_at_binary_logits(*graph);
  }
  has_softmax_ = class_axis_.has_value();
  require(class_axis_ != 0, "the model's final softmax is over the batch, not over classes");
}

void Objective::choose_class_axis(int64_t axis, int64_t rank) {
  require(loss_ == "cross-entropy", "--class-axis is for cross-entropy, not for {}", loss_);
  const int64_t wrapped = axis < 0 ? axis + rank : axis;
  require(wrapped > 0 && wrapped < rank,
          "--class-axis is {}, but the first output has {} axes, and axis 0 counts the examples", axis, rank);
  require(class_axis_.value_or(wrapped) == wrapped,
          "--class-axis is {}, but the model ends in a softmax along axis {}", axis, class_axis_.value_or(0));
  class_axis_ = wrapped;
}

void Objective::adopt_input(size_t column) {
  const auto& [name, dtype, shape] = model_.inputs()[column];
  Type& row = rows_[column];
  require(is_floating(dtype) || !is_floating(row.dtype), "array {} is {}, but the model takes {}",
          quote(name), row.dtype, dtype);
  row.dtype = dtype;
  if (shape == any_rank()) return;
  require(shape.rank() > 0 && may_equal(shape.without(0), row.shape),
          "array {} has rows of shape {}, but the model takes {}", quote(name), row.shape, shape);
  if (shape[0].is_static()) fixed_rows_ = shape[0].value();
  require(fixed_rows_ != 0, "input {} has the shape {}, which holds no rows", quote(name), shape);
}

// The first output's shape, without the batch.
Shape Objective::predicted_row() const {
  const int64_t rows = fixed_rows_.value_or(7);
  Bindings sizes;
  for (size_t column = 0; column < model_.inputs().size(); ++column)
    bind_symbols(model_.inputs()[column].shape, rows_[column].shape.inserting(0, rows), sizes);
  const auto& [name, output] = model_.graph().outputs[0];
  const Shape shape = output.shape() == any_rank() ? output.shape() : substitute(output.shape(), sizes);
  require(is_floating(output.dtype()), "the first output, {}, is {}; a loss needs a floating one",
          quote(name), output.dtype());
  require(shape.rank() > 0 && shape.is_static() && shape[0] == rows,
          "the first output, {}, has the shape {}; a loss needs one row of fixed shape for each example",
          quote(name), output.shape());
  return shape.without(0);
}

void Objective::adopt_target(const Shape& declared, const Shape& predicted) {
  const bool classifies = loss_ == "cross-entropy";
  require(
      !classifies || predicted.numel().value() > 1,
      "cross-entropy needs several classes, but the model gives one number for each example; use bce or mse");
  if (rows_.size() == model_.inputs().size()) {
    if (classifies) class_axis_ = class_axis_.value_or(last_long_axis(predicted));
    rows_.push_back({DType::kFloat32, classifies ? predicted.without(*class_axis_ - 1) : predicted});
  }
  if (classifies) adopt_classes(declared, predicted);
  Type& target = rows_.back();
  // The logits of a softmax have the output's elements, but not always its shape.
  const bool fits = has_softmax_ ? predicted.numel() == target.shape.numel()
                                 : without_ones(predicted) == without_ones(target.shape);
  require(has_labels_ || fits,
          "array \"target\" has rows of shape {}, but the model gives {} for each example{}", target.shape,
          predicted,
          classifies && !is_axis_assumed_ ? fmt::format(", with classes along axis {}", *class_axis_) : "");
  target.dtype = has_labels_ ? DType::kInt64 : DType::kFloat32;
}

void Objective::adopt_classes(const Shape& declared, const Shape& predicted) {
  // Labels have every axis but that of the classes.
  Ints axes;
  for (int64_t axis = 1; axis <= predicted.rank(); ++axis) {
    if (class_axis_.value_or(axis) == axis && predicted[axis - 1] != 1 &&
        without_ones(predicted.without(axis - 1)) == without_ones(rows_.back().shape)) {
      axes.push_back(axis);
    }
  }
  // If several axes fit, prefer the only one of fixed size: a length or a width may vary with the input, but
  // the number of classes cannot.
  const auto is_fixed = [&](int64_t axis) { return declared[axis].is_static(); };
  if (std::ranges::count_if(axes, is_fixed) == 1) axes = {*std::ranges::find_if(axes, is_fixed)};
  if (axes.size() > 1) {
    fail(
        "the model gives {} for each example and the labels have the shape {}, so the classes could be along "
        "axis {} or {}; say which with --class-axis",
        predicted, rows_.back().shape, axes.front(), axes.back());
  }
  has_labels_ = !axes.empty();
  is_axis_assumed_ = !has_labels_ && !class_axis_;
  class_axis_ = has_labels_ ? axes[0] : class_axis_.value_or(last_long_axis(predicted));
  classes_ = predicted[*class_axis_ - 1].value();
  class_stride_ = predicted.slice(*class_axis_, predicted.rank()).numel().value();
}

void Objective::check_rows(const Dataset& data) const {
  for (size_t column = 0; column < rows_.size(); ++column) {
    const bool is_target = column + 1 == rows_.size();
    const Type found = data.row_types()[column];
    require(found.shape == rows_[column].shape &&
                (is_target || is_floating(rows_[column].dtype) || !is_floating(found.dtype)),
            "array {} has rows of {}, but the training data has {}",
            quote(is_target ? "target" : model_.inputs()[column].name), to_string(found),
            to_string(rows_[column]));
  }
}

void Objective::for_each_target(const Dataset& data, int64_t count, FunctionRef<int64_t(int64_t)> row_at,
                                FunctionRef<void(int64_t, std::span<const double>)> visit) const {
  const Shape& shape = rows_.back().shape;
  const int64_t width = shape.numel().value();
  const int64_t band = std::max<int64_t>(1, 4096 / std::max<int64_t>(width, 1));
  for (int64_t first = 0; first < count; first += band) {
    Ints rows;
    for (int64_t i = first; i < std::min(first + band, count); ++i) rows.push_back(row_at(i));
    const Tensor targets = allocate_tensor({DType::kFloat64, shape.inserting(0, rows.size())});
    data.read(rows_.size() - 1, rows, targets);
    for (size_t i = 0; i < rows.size(); ++i)
      visit(rows[i], {targets.data<double>() + i * width, static_cast<size_t>(width)});
  }
}

void Objective::check_targets(const Dataset& data) const {
  for_each_target(data, data.rows(), kInOrder, [&](int64_t row, std::span<const double> target) {
    for (const double value : target) {
      if (has_labels_) {
        require(value == kIgnored ||
                    (value >= 0 && value < static_cast<double>(classes_) && value == std::floor(value)),
                "array \"target\": row {} has the label {}, but the model's classes are 0 to {}", row, value,
                classes_ - 1);
      } else {
        require(loss_ == "mse" ? std::isfinite(value) : value >= 0 && value <= 1,
                "array \"target\": row {} holds {}, but {} needs {}", row, value, loss_,
                loss_ == "mse" ? "finite numbers" : "numbers from 0 to 1");
      }
    }
    if (classes_ > 0 && !has_labels_) check_probabilities(row, target);
  });
}

// A target of probabilities has the output's shape, whichever axis holds the classes. Only their sums can
// show that the wrong axis was chosen.
void Objective::check_probabilities(int64_t row, std::span<const double> target) const {
  for (int64_t place = 0; place < std::ssize(target) / classes_; ++place) {
    const int64_t first = place / class_stride_ * class_stride_ * classes_ + place % class_stride_;
    double total = 0;
    for (int64_t i = 0; i < classes_; ++i) total += target[first + i * class_stride_];
    const bool could_be_elsewhere = is_axis_assumed_ && std::ssize(target) > classes_;
    require(
        total < 1.05 && (total > 0.95 || total == 0 || !could_be_elsewhere),
        "array \"target\": row {} adds up to {:g} along axis {}, but probabilities add up to 1; {}use bce if "
        "several classes may be right",
        row, total, *class_axis_,
        could_be_elsewhere ? "say where the classes are with --class-axis, or " : "");
  }
}

bool Objective::lacks_labels(const Dataset& data) const {
  return has_labels_ &&
         count_labels(data, data.rows(), kInOrder) < data.rows() * rows_.back().shape.numel().value();
}

int64_t Objective::count_labels(const Dataset& data, int64_t count,
                                FunctionRef<int64_t(int64_t)> row_at) const {
  int64_t labels = 0;
  for_each_target(data, count, row_at, [&](int64_t, std::span<const double> target) {
    labels += std::ssize(target) - std::count(target.begin(), target.end(), kIgnored);
  });
  return labels;
}

Tensors Objective::batch_like(const Dim& rows, const Dim& length, const Dim& tokens) const {
  const Bindings sizes{{*symbol_name(any_length()), length}};
  Tensors batch;
  for (const Type& row : rows_)
    batch.push_back(placeholder({row.dtype, substitute(row.shape, sizes).inserting(0, rows)}));
  if (takes_spans_) {
    batch.insert(batch.end() - 1, {placeholder({DType::kInt64, {fixed_rows_ ? Dim(*fixed_rows_) : rows, 3}}),
                                   placeholder({DType::kInt64, {tokens, 0}})});
  }
  batch.push_back(placeholder({DType::kFloat32, {}}));
  return batch;
}

Tensor Objective::predict(TensorList batch) const {
  const int64_t rows = fixed_rows_ ? batch[0].size(0) : 0;
  const size_t count = model_.inputs().size();
  Tensors inputs(batch.begin(), batch.begin() + count);
  if (rows < fixed_rows_) {
    for (Tensor& x : inputs) x = index_select(x, 0, remainder(arange(0, *fixed_rows_), rows));
  }
  Tensor predicted = model_.compute(inputs, batch.subspan(count, batch.size() - count - 2))[0];
  if (rows < fixed_rows_) predicted = narrow(predicted, 0, 0, rows);
  return to(predicted, DType::kFloat32);
}

Tensor Objective::mean_loss(const Tensor& predicted, const Tensor& target) const {
  namespace functional = nn::functional;
  if (loss_ == "mse") return functional::mse_loss(predicted, reshape(target, predicted.shape()));
  if (loss_ == "bce")
    return functional::binary_cross_entropy_with_logits(predicted, reshape(target, predicted.shape()));
  const auto by_example = [&](const Tensor& x) {
    return reshape(movedim(x, {*class_axis_}, {-1}), {-1, x.extent(*class_axis_)});
  };
  if (!has_labels_)
    return functional::cross_entropy(by_example(predicted), by_example(reshape(target, predicted.shape())));
  // A batch with no labels at all teaches nothing, rather than dividing by zero.
  const Tensor total = functional::cross_entropy(by_example(predicted), flatten(target), {}, kIgnored, "sum");
  return total / maximum(sum(ne(target, kIgnored)), 1);
}

Tensor Objective::loss(TensorList batch) const {
  model_.train();
  return mean_loss(predict(batch), batch[batch.size() - 2]) * batch.back();
}

Tensor Objective::scores(TensorList batch) const {
  model_.eval();
  const Tensor predicted = predict(batch);
  const Tensor target = flatten(batch[batch.size() - 2]);
  Tensor right = zeros({});
  if (has_labels_) {
    right = sum(eq(flatten(argmax(predicted, *class_axis_)), target)) / maximum(sum(ne(target, kIgnored)), 1);
  } else if (has_accuracy()) {
    right = mean(to(eq(gt(flatten(predicted), 0), gt(target, 0.5)), DType::kFloat32));
  }
  const Tensor overall = stack({mean_loss(predicted, target), right});
  return (scores_columns_ ? cat({overall, column_scores(predicted, target)}, 0) : overall) * batch.back();
}

Tensor Objective::column_scores(const Tensor& predicted, const Tensor& target) const {
  if (has_labels_) {
    const Tensor is_right = unsqueeze(eq(argmax(predicted, 1), target), 1);
    return mean(to(logical_and(is_right, eq(unsqueeze(target, 1), arange(0, classes_))), DType::kFloat32),
                {0});
  }
  const Tensor wanted = reshape(target, predicted.shape());
  if (loss_ == "mse") return mean(abs(predicted - wanted), {0});
  return mean(to(eq(gt(predicted, 0), gt(wanted, 0.5)), DType::kFloat32), {0});
}

}  // namespace ebb::train
