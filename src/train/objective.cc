#include "train/objective.h"

#include <cmath>

#include "core/check.h"
#include "core/symbolic.h"
#include "ebb/autograd.h"
#include "ebb/nn/functional.h"
#include "ebb/ops/creation.h"
#include "ebb/ops/indexing.h"
#include "ebb/ops/movement.h"
#include "ebb/ops/reduction.h"
#include "ebb/ops/view.h"
#include "graph/tracer.h"

namespace ebb::train {
namespace {

constexpr int64_t kIgnored = -100;

constexpr auto kInOrder = [](int64_t i) { return i; };

Shape without_ones(Shape shape) {
  shape.resize(std::remove(shape.begin(), shape.end(), 1) - shape.begin());
  return shape;
}

}  // namespace

Objective::Objective(nn::OnnxModule& model, const std::string& loss, std::vector<Type> rows)
    : model_(model), loss_(loss), rows_(std::move(rows)) {
  require(!model.inputs().empty(), "the model has no inputs");
  for (size_t column = 0; column < model.inputs().size(); ++column) adopt_input(column);
  if (loss == "cross-entropy") class_axis_ = model.skip_final_softmax();
  if (loss == "bce") model.skip_final_sigmoid();
  adopt_target(predicted_row());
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
  const Graph& graph = model_.graph();
  const int64_t rows = fixed_rows_.value_or(7);
  Bindings sizes;
  for (size_t column = 0; column < model_.inputs().size(); ++column) {
    const Shape& declared = model_.inputs()[column].shape;
    const Shape given = rows_[column].shape.inserting(0, rows);
    for (size_t axis = 0; axis < std::min(declared.size(), given.size()); ++axis) {
      if (const std::string* symbol = symbol_name(declared[axis])) sizes.emplace(*symbol, given[axis]);
    }
  }
  const auto& [name, output] = graph.outputs[0];
  const Shape shape = output.shape() == any_rank() ? output.shape() : substitute(output.shape(), sizes);
  require(is_floating(output.dtype()), "the first output, {}, is {}; a loss needs a floating one",
          quote(name), output.dtype());
  require(shape.rank() > 0 && shape.is_static() && shape[0] == rows,
          "the first output, {}, has the shape {}; a loss needs one row of fixed shape for each example",
          quote(name), output.shape());
  return shape.without(0);
}

void Objective::adopt_target(const Shape& predicted) {
  const bool classifies = loss_ == "cross-entropy";
  require(
      !classifies || predicted.numel().value() > 1,
      "cross-entropy needs several classes, but the model gives one number for each example; use bce or mse");
  int64_t last_axis = predicted.rank();
  while (last_axis > 1 && predicted[last_axis - 1] == 1) --last_axis;
  if (rows_.size() == model_.inputs().size()) {
    const int64_t axis = std::max<int64_t>(class_axis_.value_or(last_axis) - 1, 0);
    rows_.push_back(classifies ? Type{DType::kInt64, predicted.without(axis)}
                               : Type{DType::kFloat32, predicted});
  }
  Type& target = rows_.back();
  // Classes are along the last axis, as language models have them, or else along the first, as images do.
  for (const int64_t axis : {class_axis_.value_or(last_axis), class_axis_.value_or(1)}) {
    if (!classifies || has_labels_ || axis == 0 ||
        without_ones(predicted.without(axis - 1)) != without_ones(target.shape))
      continue;
    has_labels_ = true;
    class_axis_ = axis;
  }
  require(has_labels_ || without_ones(predicted) == without_ones(target.shape),
          "array \"target\" has rows of shape {}, but the model gives {} for each example", target.shape,
          predicted);
  target.dtype = has_labels_ ? DType::kInt64 : DType::kFloat32;
  if (!classifies) return;
  if (!class_axis_) class_axis_ = last_axis;
  require(class_axis_ != 0, "the model's final softmax is over the batch, not over classes");
  classes_ = predicted[*class_axis_ - 1].value();
  for (int64_t axis = *class_axis_; axis < predicted.rank(); ++axis) class_stride_ *= predicted[axis].value();
}

void Objective::check_rows(const Dataset& data) const {
  for (size_t column = 0; column < rows_.size(); ++column) {
    const bool is_target = column + 1 == rows_.size();
    const Type found = data.row_type(column);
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

// Their shape does not say where the classes are, so this is what catches the wrong axis.
void Objective::check_probabilities(int64_t row, std::span<const double> target) const {
  for (int64_t place = 0; place < std::ssize(target) / classes_; ++place) {
    const int64_t first = place / class_stride_ * class_stride_ * classes_ + place % class_stride_;
    double total = 0;
    for (int64_t i = 0; i < classes_; ++i) total += target[first + i * class_stride_];
    require(
        total < 1.05,
        "array \"target\": row {} adds up to {:g} along axis {}, but probabilities add up to 1; give labels "
        "if the classes are along axis 1, or use bce if several may be right",
        row, total, *class_axis_);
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

Tensors Objective::batch_like(int64_t rows) const {
  Tensors batch;
  for (const Type& row : rows_) batch.push_back(placeholder({row.dtype, row.shape.inserting(0, rows)}));
  batch.push_back(placeholder({DType::kFloat32, {}}));
  return batch;
}

Tensor Objective::predict(TensorList batch) const {
  const int64_t rows = batch[0].size(0);
  Tensors inputs(batch.begin(), batch.end() - 2);
  if (rows < fixed_rows_) {
    for (Tensor& x : inputs) x = index_select(x, 0, remainder(arange(0, *fixed_rows_), rows));
  }
  Tensor predicted = model_.forward_all(inputs)[0];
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
  return mean_loss(predict(batch), batch[batch.size() - 2]) * batch.back();
}

Tensor Objective::scores(TensorList batch) const {
  const Tensor predicted = predict(batch);
  const Tensor target = flatten(batch[batch.size() - 2]);
  Tensor right = zeros({});
  if (has_labels_) {
    right = sum(eq(flatten(argmax(predicted, *class_axis_)), target)) / maximum(sum(ne(target, kIgnored)), 1);
  } else if (has_accuracy()) {
    right = mean(to(eq(gt(flatten(predicted), 0), gt(target, 0.5)), DType::kFloat32));
  }
  return stack({mean_loss(predicted, target), right}) * batch.back();
}

}  // namespace ebb::train
