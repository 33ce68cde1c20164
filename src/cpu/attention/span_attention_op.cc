#include "ops/products/span_attention.h"

#include <numeric>

#include "core/allocator.h"
#include "cpu/attention/attention_op.h"
#include "cpu/denormals.h"
#include "cpu/kernels.h"

namespace ebb {
namespace {

std::span<TokenSpan> spans_in(const Tensor& x) {
  return {reinterpret_cast<TokenSpan*>(x.bytes()), static_cast<size_t>(x.size(0))};
}

// Says which keys of a sequence a query can see.
class Visibility {
 public:
  Visibility(const Call& call, size_t index)
      : attrs_(call.attrs.as<TokenSpansAttrs>()),
        mask_(attrs_.masks[index]),
        length_(attrs_.length.value()),
        bias_(heads_of<const float>(call.in[1 + 2 * index])),
        keep_(heads_of<const uint8_t>(call.in[2 + 2 * index])) {
    for (const Tensor& x : call.in.subspan(1 + 2 * index, 2)) {
      if (x && x.rank() > 2 && x.size(-3) != 1) heads_ = x.size(-3);
      if (x && x.rank() > 1 && x.size(-2) != 1) queries_ = x.size(-2);
    }
    if (bias_.head_stride == 0 && keep_.head_stride == 0) heads_ = std::min<int64_t>(heads_, 1);
  }

  bool has_token_queries() const { return mask_.has_token_queries; }
  /// How many need to be looked at, if they are not tokens.
  int64_t queries() const { return is_alike_for_all_queries() ? std::min<int64_t>(queries_, 1) : queries_; }
  bool is_alike_for_all_queries() const {
    return !mask_.causal && bias_.row_stride == 0 && keep_.row_stride == 0;
  }

  /// What the masks add to the query's score for a key, as a function of the key.
  auto offsets(int64_t sequence, int64_t head, int64_t query) const {
    const float* bias = bias_.data ? bias_.row(sequence, head, query) : nullptr;
    const uint8_t* keep = keep_.data ? keep_.row(sequence, head, query) : nullptr;
    return [=, this](int64_t key) {
      return (keep && !keep[key * keep_.column_stride] ? mask_.fill : 0.0) +
             (bias ? bias[key * bias_.column_stride] : 0.0) +
             (mask_.causal && key > query ? -kInfinity : 0.0);
    };
  }

  /// Whether the first token would get a finite result from attending to itself alone.
  bool lets_first_stand_alone(int64_t sequence) const {
    for (int64_t head = 0; head < heads_; ++head) {
      if (offsets(sequence, head, 0)(0) == -kInfinity) return false;
    }
    return true;
  }

  /// Widens the span to every key that this query can see.
  void widen(TokenSpan& span, int64_t sequence, int64_t query) const {
    for (int64_t head = 0; head < heads_ && span.size() < length_; ++head) {
      const auto offset = offsets(sequence, head, query);
      double top = -kInfinity;
      for (int64_t key = 0; key < length_; ++key) top = std::max(top, offset(key));
      // A NaN is never hidden. Where all keys have the same finite mask, none is.
      const auto is_hidden = [&](int64_t key) {
        return offset(key) == -kInfinity || top - offset(key) > attrs_.gap;
      };
      int64_t first = 0, end = length_;
      while (first < span.first && is_hidden(first)) ++first;
      while (end > span.end && is_hidden(end - 1)) --end;
      span = {first, end};
    }
  }

 private:
  const TokenSpansAttrs& attrs_;
  const TokenSpansAttrs::Mask& mask_;
  int64_t length_;
  kernels::Heads<const float> bias_;
  kernels::Heads<const uint8_t> keep_;
  int64_t heads_ = 1, queries_ = 1;
};

// Widens a span of wanted tokens until none of its queries sees a key outside it. An empty one starts as
// [length, 0).
void close_span(TokenSpan& span, int64_t sequence, int64_t length, List<Visibility> masks) {
  for (const Visibility& mask : masks) {
    for (int64_t query = 0; !mask.has_token_queries() && query < mask.queries(); ++query)
      mask.widen(span, sequence, query);
  }
  if (span.size() <= 0) {
    // Nothing is wanted, but a span is never empty. Its token is only ever multiplied by zero.
    span = {0, std::min<int64_t>(length, 1)};
    const auto is_finite = [&](const Visibility& mask) {
      return !mask.has_token_queries() || mask.lets_first_stand_alone(sequence);
    };
    if (length == 0 || std::ranges::all_of(masks, is_finite)) return;
  }
  for (TokenSpan done{span.first, span.first}; done.size() < span.size() && span.size() < length;) {
    const bool is_first = done.size() == 0;
    const int64_t query = done.end < span.end ? done.end++ : --done.first;
    for (const Visibility& mask : masks) {
      if (mask.has_token_queries() && (is_first || !mask.is_alike_for_all_queries()))
        mask.widen(span, sequence, query);
    }
  }
}

void token_spans_kernel(const Call& call) {
  const auto& attrs = call.attrs.as<TokenSpansAttrs>();
  const int64_t length = attrs.length.value();
  const std::span<TokenSpan> spans = spans_in(call.out[0]);
  std::ranges::fill(spans, TokenSpan{length, 0});
  for (int64_t i = 0; call.in[0] && i < call.in[0].numel(); ++i) {
    const int64_t token = call.in[0].data<int64_t>()[i];
    if (token < 0) continue;
    TokenSpan& span = spans[token / length];
    span = {std::min(span.first, token % length), std::max(span.end, token % length + 1)};
  }
  SmallVector<Visibility, 8> masks;
  for (size_t i = 0; i < attrs.masks.size(); ++i) masks.push_back({call, i});
  const bool is_quadratic = !std::ranges::all_of(masks, &Visibility::is_alike_for_all_queries);
  parallel_for_each(std::ssize(spans),
                    grain_for(static_cast<double>(length) * (is_quadratic ? static_cast<double>(length) : 4)),
                    [&](int64_t sequence) { close_span(spans[sequence], sequence, length, masks); });
  int64_t rows = 0;
  for (TokenSpan& span : spans) span.row = std::exchange(rows, rows + span.size());
  *call.out[1].data<int64_t>() = std::ssize(spans) * length - rows;
}

// The runtime counted the rows in an earlier pass over the same inputs.
int64_t rows_filled(std::span<const TokenSpan> spans, int64_t rows) {
  const int64_t filled = spans.back().row + spans.back().size();
  require(filled <= rows, "an input was changed while the model ran");
  return filled;
}

void token_indices_kernel(const Call& call) {
  const std::span<const TokenSpan> spans = spans_in(call.in[0]);
  const int64_t length = call.attrs.as<ShapeAttrs>().shape[1].value();
  const int64_t filled = rows_filled(spans, call.out[0].numel());
  int64_t* token_of_row = call.out[0].data<int64_t>();
  int64_t* row_of_token = call.out[1].data<int64_t>();
  for (int64_t sequence = 0; sequence < std::ssize(spans); ++sequence) {
    const TokenSpan& span = spans[sequence];
    std::iota(token_of_row + span.row, token_of_row + span.row + span.size(), sequence * length + span.first);
    for (int64_t position = 0; position < length; ++position)
      *row_of_token++ = span.row + std::clamp<int64_t>(position - span.first, 0, span.size() - 1);
  }
  std::fill(token_of_row + filled, token_of_row + call.out[0].numel(), token_of_row[0]);
}

// The work is cut into *pieces*: the groups of heads that share a key, for each sequence.
class SpanAttentionCall {
 public:
  explicit SpanAttentionCall(const Call& call)
      : call_(call),
        attrs_(call.attrs.as<SpanAttentionAttrs>()),
        groups_(call.in[AttentionAttrs::kKey].size(1)),
        pieces_(call.in[SpanAttentionAttrs::kSpans].size(0) * groups_) {}

  int64_t scratch_bytes() const {
    return has_enough_pieces() ? thread_count() * scratch_for_one_thread() : longest_scratch();
  }

  void run() const {
    const std::span<const TokenSpan> spans = spans_in(call_.in[SpanAttentionAttrs::kSpans]);
    const kernels::Attention whole = attention_problem(call_.in, attrs_.attention);
    if (is_backward()) {
      const int64_t rows = whole.keys;
      require(rows_filled(spans, rows) == rows, "attention over spare rows has no gradient");
      if (has_bias_gradient()) std::fill_n(call_.out.back().data<float>(), call_.out.back().numel(), 0.0F);
    }
    const auto attend_all = [&](int64_t begin, int64_t end, std::byte* scratch) {
      for (int64_t sequence = begin / groups_; sequence * groups_ < end; ++sequence) {
        attend(whole, sequence, spans[sequence], std::max<int64_t>(begin - sequence * groups_, 0),
               std::min(end - sequence * groups_, groups_), scratch);
      }
    };
    if (has_enough_pieces()) {
      const int64_t share = scratch_for_one_thread();
      const auto macs = static_cast<double>(call_.out[0].numel()) *
                        static_cast<double>((is_backward() ? 5 : 2) * whole.keys) /
                        static_cast<double>(spans.size());
      parallel_for(pieces_, grain_for(macs / costs::kProductMacsPerNanosecond / static_cast<double>(pieces_)),
                   [&](int64_t begin, int64_t end, int worker) {
                     const ThreadLimit alone(1);
                     attend_all(begin, end, call_.scratch + worker * share);
                   });
    } else {
      attend_all(0, pieces_, call_.scratch);
    }
    if (!attrs_.has_token_queries) return;
    const kernels::Heads<float> out = heads_of<float>(call_.out[0]);
    for (int64_t row = rows_filled(spans, whole.queries); row < whole.queries; ++row) {
      for (int64_t head = 0; head < whole.heads; ++head)
        std::copy_n(out.row(0, head, 0), whole.value_depth, out.row(0, head, row));
    }
  }

 private:
  static constexpr size_t kIncoming = SpanAttentionAttrs::kSpans + 1;

  bool is_backward() const { return call_.in.size() > kIncoming; }
  bool has_bias_gradient() const { return call_.out.size() > AttentionAttrs::kBias; }
  /// Otherwise the threads share each sequence's queries, which the gradient cannot do.
  bool has_enough_pieces() const { return is_backward() || pieces_ >= 4 * thread_count(); }

  int64_t longest_scratch() const {
    kernels::Attention longest = attention_sizes(call_.in);
    longest.batches = 1;
    longest.keys = attrs_.length.value();
    if (attrs_.has_token_queries) longest.queries = longest.keys;
    return is_backward() ? kernels::attention_backward_scratch_bytes(longest)
                         : kernels::attention_scratch_bytes(longest);
  }

  int64_t scratch_for_one_thread() const {
    const ThreadLimit alone(1);
    return round_up(longest_scratch(), kAlignment);
  }

  void attend(kernels::Attention p, int64_t sequence, const TokenSpan& span, int64_t first_group,
              int64_t end_group, std::byte* scratch) const {
    const int64_t head = first_group * p.group;
    const bool is_packed = attrs_.has_token_queries;
    p.batches = 1;
    p.heads = (end_group - first_group) * p.group;
    p.keys = span.size();
    if (is_packed) p.queries = span.size();
    const auto of_queries = [&](auto x) {
      x.data = is_packed ? x.row(0, head, span.row) : x.row(sequence, head, 0);
      return x;
    };
    const auto of_keys = [&](auto x) {
      x.data = x.row(0, first_group, span.row);
      return x;
    };
    const auto of_scores = [&](auto x) {
      if (x.data) x.data = x.row(sequence, head, is_packed ? span.first : 0) + span.first * x.column_stride;
      return x;
    };
    p.query = of_queries(p.query);
    p.key = of_keys(p.key);
    p.value = of_keys(p.value);
    p.bias = of_scores(p.bias);
    p.keep = of_scores(p.keep);
    const auto out = [&](size_t index) { return heads_of<float>(call_.out[index]); };
    if (!is_backward()) return kernels::attend(p, of_queries(out(0)), scratch);
    kernels::AttentionGradients gradients{
        of_queries(heads_of<const float>(call_.in[kIncoming])), of_queries(out(AttentionAttrs::kQuery)),
        of_keys(out(AttentionAttrs::kKey)), of_keys(out(AttentionAttrs::kValue))};
    if (has_bias_gradient()) gradients.bias = of_scores(out(AttentionAttrs::kBias));
    kernels::attend_backward(p, gradients, scratch);
  }

  const Call& call_;
  const SpanAttentionAttrs& attrs_;
  const int64_t groups_, pieces_;
};

void span_attention_kernel(const Call& call) {
  if (call.in[AttentionAttrs::kKey].size(2) > 0) return SpanAttentionCall(call).run();
  for (const Tensor& out : call.out) std::fill_n(out.data<float>(), out.numel(), 0.0F);
}

constexpr Kernel kSpanAttentionKernel{
    .run = flushing<span_attention_kernel>,
    .scratch = [](const Call& call) { return SpanAttentionCall(call).scratch_bytes(); },
    .strides = heads_inside_rows,
    .row_major = positions(SpanAttentionAttrs::kSpans)};

}  // namespace

KernelTable span_attention_kernels() {
  static constexpr NamedKernel kTable[] = {
      {"token_spans", {.run = token_spans_kernel, .row_major = positions(0)}},
      {"token_indices", {.run = token_indices_kernel, .row_major = positions(0)}},
      {"span_attention", kSpanAttentionKernel},
      {"span_attention_backward", kSpanAttentionKernel},
  };
  return kTable;
}

}  // namespace ebb
