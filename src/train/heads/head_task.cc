#include "train/heads/head_task.h"

#include <array>
#include <filesystem>

#include "core/check.h"
#include "core/shuffle.h"
#include "ebb/ops/view.h"
#include "ops/movement/copy.h"
#include "ops/products/span_attention.h"
#include "platform/held_input.h"
#include "platform/process.h"
#include "train/checkpoint.h"
#include "train/heads/records.h"
#include "train/identity.h"

namespace ebb::train {
namespace {

// A batch goes through the model in parts of at most this size, whose gradients are summed. Larger ones would
// take more memory and be no faster. The cuts never depend on the memory limit, since they change rounding.
constexpr int64_t kMostTokens = 1024;
constexpr int64_t kMostPixels = 8 * 224 * 224;
// Each part reads all the weights and adds up all their gradients, which takes as long as so many tokens.
constexpr int64_t kTokensPerPart = 48;
// Padding that the layers skip still has a place in masks and biases. So a part's padded size is limited too.
constexpr int64_t kMostPaddedTokens = 2 * kMostTokens;
// The tokens of such padding that take as long as one token that is computed.
constexpr int64_t kPaddingPerToken = 16;

/// The model with its new head, in files that are held open but have no name once they have been parsed. So a
/// job that is killed leaves nothing behind.
class HeadedFile {
 public:
  HeadedFile(const Settings& settings, const Prepared& prepared) try {
    const onnx::Source source(settings.model);
    const std::string name =
        fmt::format("{}/.ebb-{}-{}.onnx", prepared.scratch_folder, host_name(), process_id());
    const HeadedCopy headed = plan_head(source, prepared.head, name);
    selection = selection_of(settings);
    selection.train.insert(selection.train.end(), headed.parameters.begin(), headed.parameters.end());
    selection.freeze.insert(selection.freeze.end(), headed.constants.begin(), headed.constants.end());
    headed.copy.write();
    for (const std::string& path : headed.copy.paths)
      held_.emplace_back(paths.emplace_back(std::filesystem::canonical(path)));
  } catch (const Error&) {
    rethrow_within(printable(settings.model));
  }
  HeadedFile(const HeadedFile&) = delete;
  HeadedFile& operator=(const HeadedFile&) = delete;
  ~HeadedFile() { remove_names(); }

  void remove_names() const {
    std::error_code ignored;
    for (const std::string& path : paths) std::filesystem::remove(path, ignored);
  }

  std::vector<std::string> paths;
  onnx::Selection selection;

 private:
  std::vector<HeldInput> held_;
};

class HeadTask : public OnnxTask {
 public:
  Metadata open() override {
    // The name of a side file is new in each run, and the file that refers to it is left out with it.
    return identity_of(settings_, *job_, {file_->paths.back()}, training_->checksum());
  }
  std::vector<std::string> inputs() const override { return {}; }
  int64_t score_count() const override { return 2 + head_.columns; }

 protected:
  HeadTask(const Settings& settings, const Prepared& prepared, std::unique_ptr<HeadedFile> file)
      : OnnxTask(settings, file->paths[0], file->selection), head_(prepared.head), file_(std::move(file)) {
    file_->remove_names();
  }

  void open_records(const Prepared& prepared, int64_t item_bytes,
                    FunctionRef<void(std::span<const std::byte>)> visit) {
    const int64_t target_size = head_.kind == Head::kClasses ? 1 : head_.columns;
    training_.emplace(prepared.training, target_size, item_bytes, visit);
    held_out_.emplace(prepared.held_out, target_size, item_bytes, visit);
    workload_ = {.rows = training_->count(),
                 .validation_rows = held_out_->count(),
                 .reader_bytes = training_->working_bytes() + held_out_->working_bytes() + (2 << 20),
                 .preparation_bytes = prepared.peak_bytes};
  }

  /// `rows` has the type of one row of each input.
  void set_objective(std::vector<Type> rows) {
    rows.push_back(head_.kind == Head::kClasses ? Type{DType::kInt64, {}}
                                                : Type{DType::kFloat32, {head_.columns}});
    objective_.emplace(model_, settings_, std::move(rows)).score_each_column();
  }

  const Records& records(Split split) const { return split == Split::kTraining ? *training_ : *held_out_; }

  /// `fill(i, items)` is to set row i of the inputs.
  void read_rows(Split split, IntList rows, const Tensors& batch,
                 FunctionRef<void(int64_t, std::span<const std::byte>)> fill) const {
    std::vector<float> targets;
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      const auto [target, items] = records(split).read(rows[i]);
      targets.insert(targets.end(), target.begin(), target.end());
      fill(i, items);
    }
    const Tensor& destination = batch[batch.size() - 2];
    copy_elements(Tensor::borrow(targets.data(), DType::kFloat32, destination.sizes()), destination);
  }

  Workload workload_;

 private:
  const Head head_;
  const std::unique_ptr<HeadedFile> file_;
  std::optional<Records> training_;
  std::optional<Records> held_out_;
};

class TextTask final : public HeadTask {
 public:
  TextTask(const Settings& settings, const Prepared& prepared, std::unique_ptr<HeadedFile> file)
      : HeadTask(settings, prepared, std::move(file)), feed_(std::get<TextFeed>(prepared.feed)) {
    std::set<int64_t> ids{feed_.padding_id};
    open_records(prepared, sizeof(Token), [&](std::span<const std::byte> items) {
      for (const Token& token : tokens_in(items)) ids.insert(token.id);
    });
    const size_t input = std::ranges::find(feed_.roles, TextFeed::kIds) - feed_.roles.begin();
    model_.keep_rows(input, {ids.begin(), ids.end()});
    workload_.reader_bytes += 64 * std::ssize(ids);

    const Shape& shape = model_.inputs()[input].shape;
    if (shape.rank() == 2 && shape[1].is_static()) fixed_length_ = shape[1].value();
    set_objective(std::vector(
        feed_.roles.size(), Type{DType::kInt64, {fixed_length_ ? *fixed_length_ : Objective::any_length()}}));
    // Only the CPU has attention over packed texts.
    const bool has_mask = !prepared.head.mask.empty(), is_on_cpu = settings.device == Device::kCpu;
    using Packed = TunedModel::Packed;
    const Packed packed = has_mask && is_on_cpu ? model_.skip_padding() : Packed::kNone;
    takes_spans_ = packed != Packed::kNone;
    skips_padding_ = packed == Packed::kAll;
    // Small parts would leave a GPU idle, and fixed sizes would fill them up with more padding.
    mixes_lengths_ =
        has_mask && (skips_padding_ || !is_on_cpu || fixed_length_ || objective_->fixed_rows() > 1);
    if (takes_spans_) objective_->take_spans();
    if (are_alike()) {
      workload_.most_rows = std::max<int64_t>(1, kMostTokens / *fixed_length_);
    } else {
      group_rows_ = Pacing::of(settings, workload_.rows, objective_->fixed_rows()).batch_rows;
      workload_.largest = survey(Split::kTraining);
      workload_.largest_held_out = survey(Split::kValidation);
    }
    job_.emplace(settings, model_, *objective_, workload_);
  }

  // A batch is a *group* of neighbours in the order of length. Each epoch shuffles the groups, and deals the
  // texts of each length anew among the places that they take. A short group comes last, as it must.
  int64_t row_at(Split split, int64_t position, uint64_t key) const override {
    if (split == Split::kValidation || are_alike()) return Task::row_at(split, position, key);
    const int64_t groups = workload_.rows / group_rows_, group = position / group_rows_;
    const int64_t place =
        group < groups ? shuffled(group, groups, key) * group_rows_ + position % group_rows_ : position;
    return records(split).shuffled_among_equals(place, key);
  }

  // Finds the cheapest cuts, by dynamic programming over the rows, which come shortest first. A part is as
  // long as its longest text, so where padding is computed, one long text gets a part of its own.
  std::vector<Ints> cut(Split split, const Ints& rows) const override {
    if (are_alike()) return {rows};
    Ints lengths;
    for (const int64_t row : rows) lengths.push_back(records(split).length(row));
    std::vector<int64_t> costs(rows.size() + 1, INT64_MAX), starts(rows.size() + 1);
    costs[0] = 0;
    for (int64_t end = 1; end <= std::ssize(rows); ++end) {
      for (int64_t start = end - 1, in_texts = 0; start >= 0; --start) {
        const BatchSize size = size_of(end - start, lengths[end - 1], in_texts += lengths[start]);
        const bool is_large = size.tokens > kMostTokens || padded(size) > kMostPaddedTokens;
        if (is_large && start < end - 1 && !objective_->fixed_rows()) break;
        if (!mixes_lengths_ && lengths[start] != lengths[end - 1]) break;
        const int64_t work = size.tokens + (padded(size) - size.tokens) / kPaddingPerToken;
        if (const int64_t cost = costs[start] + kTokensPerPart + work; cost < costs[end]) {
          costs[end] = cost;
          starts[end] = start;
        }
      }
    }
    std::vector<Ints> parts;
    for (int64_t end = std::ssize(rows); end > 0; end = starts[end])
      parts.emplace_back(rows.begin() + starts[end], rows.begin() + end);
    return parts;
  }

  Tensors read(Split split, IntList rows, double weight) const override {
    const BatchSize size = size_of(split, rows);
    const int64_t length = size.length;
    Tensors batch = new_batch(size, weight);
    if (takes_spans_) write_spans(split, rows, length, batch[feed_.roles.size()]);
    read_rows(split, rows, batch, [&](int64_t row, std::span<const std::byte> items) {
      const std::span<const Token> tokens = tokens_in(items);
      std::vector<int64_t> values(length);
      for (size_t input = 0; input < feed_.roles.size(); ++input) {
        for (int64_t i = 0; i < length; ++i) values[i] = value_at(feed_.roles[input], tokens, i);
        copy_elements(Tensor::borrow(values.data(), DType::kInt64, {length}), select(batch[input], 0, row));
      }
    });
    return batch;
  }

 private:
  struct Token {
    int32_t id;
    int32_t segment;
  };

  static std::span<const Token> tokens_in(std::span<const std::byte> items) {
    return {reinterpret_cast<const Token*>(items.data()), items.size() / sizeof(Token)};
  }

  int64_t value_at(TextFeed::Role role, std::span<const Token> tokens, int64_t position) const {
    if (role == TextFeed::kPositions) return position;
    if (position >= std::ssize(tokens)) return role == TextFeed::kIds ? feed_.padding_id : 0;
    if (role == TextFeed::kMask) return 1;
    return role == TextFeed::kIds ? tokens[position].id : tokens[position].segment;
  }

  /// Whether all batches of so many texts have the same sizes.
  bool are_alike() const { return fixed_length_ && !takes_spans_; }

  int64_t padded(BatchSize size) const { return objective_->fixed_rows().value_or(size.rows) * size.length; }

  /// Of so many texts with `in_texts` tokens in all. A row that only fills a fixed batch keeps one token.
  BatchSize size_of(int64_t rows, int64_t longest, int64_t in_texts) const {
    BatchSize size{rows, fixed_length_.value_or(longest)};
    size.tokens = skips_padding_ ? in_texts + objective_->fixed_rows().value_or(rows) - rows : padded(size);
    return size;
  }

  BatchSize size_of(Split split, IntList rows) const {
    int64_t in_texts = 0;
    for (const int64_t row : rows) in_texts += records(split).length(row);
    return size_of(std::ssize(rows), records(split).length(rows.back()), in_texts);
  }

  /// Unless padding is skipped, each span is a whole row of the batch.
  void write_spans(Split split, IntList rows, int64_t length, const Tensor& destination) const {
    auto* const spans = reinterpret_cast<TokenSpan*>(destination.bytes());
    for (int64_t i = 0, next = 0; i < destination.size(0); next += spans[i++].size()) {
      const int64_t own = i < std::ssize(rows) ? records(split).length(rows[i]) : 1;
      spans[i] = {0, skips_padding_ ? own : length, next};
    }
  }

  /// Of all the parts of a split, which are the same in every epoch: the one that computes the most tokens,
  /// and those with the most tokens and padding, the most pairs of tokens for attention, and the most rows.
  /// The last three count as full as any part could be.
  std::vector<BatchSize> survey(Split split) {
    const auto measures = [&](BatchSize size) {
      return std::array{size.tokens, padded(size), padded(size) * size.length, size.rows};
    };
    std::vector<BatchSize> sizes;
    const int64_t count = records(split).count();
    for (int64_t first = 0; first < count; first += group_rows_) {
      Ints rows;
      for (int64_t row = first; row < std::min(first + group_rows_, count); ++row) rows.push_back(row);
      const std::vector<Ints> parts = cut(split, rows);
      workload_.is_cut |= split == Split::kTraining && parts.size() > 1;
      for (const Ints& part : parts) {
        const BatchSize size = size_of(split, part);
        sizes.resize(measures(size).size(), size);
        for (size_t i = 0; i < sizes.size(); ++i) {
          if (std::pair(measures(size)[i], size.length) > std::pair(measures(sizes[i])[i], sizes[i].length))
            sizes[i] = size;
        }
      }
    }
    for (BatchSize& size : sizes) size.tokens = std::min(padded(size), sizes[0].tokens);
    return sizes;
  }

  const TextFeed feed_;
  bool takes_spans_ = false;
  bool skips_padding_ = false;
  bool mixes_lengths_ = false;  ///< Otherwise each part has texts of one length, and so no padding.
  std::optional<int64_t> fixed_length_;
  int64_t group_rows_ = 1;
};

class ImageTask final : public HeadTask {
 public:
  ImageTask(const Settings& settings, const Prepared& prepared, std::unique_ptr<HeadedFile> file)
      : HeadTask(settings, prepared, std::move(file)), feed_(std::get<ImageFeed>(prepared.feed)) {
    open_records(prepared, 1, [](std::span<const std::byte>) {});
    const Shape shape(feed_.sizes);
    set_objective({{model_.inputs()[0].dtype, shape}});
    workload_.reader_bytes += 5 * shape.numel().value();
    // A batch normalisation in training mode must see the whole batch.
    if (statistics().empty())
      workload_.most_rows =
          std::max<int64_t>(1, kMostPixels / shape.without(feed_.channel_axis).numel().value());
    job_.emplace(settings, model_, *objective_, workload_);
  }

  Tensors read(Split split, IntList rows, double weight) const override {
    Tensors batch = new_batch({std::ssize(rows)}, weight);
    const Shape shape(feed_.sizes);
    const int64_t run = shape.slice(feed_.channel_axis + 1, shape.rank()).numel().value();
    std::vector<float> values(shape.numel().value());
    read_rows(split, rows, batch, [&](int64_t row, std::span<const std::byte> pixels) {
      require(pixels.size() == values.size(), "the file of prepared images is damaged");
      for (size_t i = 0; i < pixels.size();) {
        for (const std::vector<float>& levels : feed_.levels) {
          for (const size_t end = i + run; i < end; ++i) values[i] = levels[static_cast<uint8_t>(pixels[i])];
        }
      }
      copy_elements(Tensor::borrow(values.data(), DType::kFloat32, feed_.sizes), select(batch[0], 0, row));
    });
    return batch;
  }

 private:
  const ImageFeed feed_;
};

}  // namespace

std::unique_ptr<OnnxTask> make_head_task(const Settings& settings, const Prepared& prepared) {
  auto file = std::make_unique<HeadedFile>(settings, prepared);
  const std::string copy = printable(file->paths[0]);
  try {
    if (std::holds_alternative<TextFeed>(prepared.feed))
      return std::make_unique<TextTask>(settings, prepared, std::move(file));
    return std::make_unique<ImageTask>(settings, prepared, std::move(file));
  } catch (const Error& error) {
    // The user knows nothing of the copy.
    const std::string_view message = error.what();
    if (!message.starts_with(copy)) throw;
    fail("{}{}", printable(settings.model), message.substr(copy.size()));
  }
}

}  // namespace ebb::train
