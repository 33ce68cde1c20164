#include "optim/sparse_update.h"

#include <bit>
#include <numeric>

#include "autograd/tape.h"
#include "core/allocator.h"
#include "core/arithmetic.h"
#include "core/check.h"
#include "core/threads/parallel.h"
#include "cpu/indexing/indices.h"
#include "cpu/random/key.h"
#include "ebb/ops/creation.h"
#include "ebb/ops/movement.h"
#include "ops/device.h"
#include "ops/in_place.h"
#include "ops/indexing/embedding.h"
#include "ops/random/random.h"
#include "ops/sparse.h"
#include "platform/float_modes.h"

namespace ebb::optim {
namespace {

using kernels::GradientTerm;

// A *term* is what one lookup adds to the gradient of one row of the table. This writes those of all `parts`,
// except for the skipped (padding) row, and returns how many it wrote.
int64_t list_terms(List<RowGradients> parts, GradientTerm* terms) {
  int64_t count = 0;
  for (const RowGradients& part : parts) {
    const int64_t* rows = part.rows.data<int64_t>();
    const int64_t* sources = part.sources ? part.sources.data<int64_t>() : nullptr;
    const float* scales = part.scales ? part.scales.data<float>() : nullptr;
    const float* values = part.values.data<float>();
    const int64_t width = part.values.size(1);
    for (int64_t i = 0, end = part.rows.numel(); i < end; ++i) {
      if (rows[i] != part.skipped)
        terms[count++] = {rows[i], values + (sources ? sources[i] : i) * width, scales ? scales[i] : 1};
    }
  }
  return count;
}

// A stable radix sort, back and forth between two arrays. Returns the one that it ends in. Being stable,
// it keeps the terms of a row in the order of the lookups, which fixes the bits of their sum.
GradientTerm* sort_by_row(GradientTerm* terms, GradientTerm* spare, int64_t count, int64_t rows) {
  constexpr int kWidestDigit = 11;
  const auto bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(rows - 1)));
  // As few passes as the widest digit allows, with the bits divided evenly among them.
  const auto digit_bits =
      static_cast<int>(ceil_div(bits, std::max<int64_t>(ceil_div(bits, kWidestDigit), 1)));
  const int64_t digits = int64_t{1} << digit_bits;
  std::array<int64_t, 1 << kWidestDigit> next;
  for (int shift = 0; shift < bits; shift += digit_bits) {
    const auto digit = [&](int64_t i) { return (terms[i].row >> shift) & (digits - 1); };
    std::fill_n(next.begin(), digits, 0);
    for (int64_t i = 0; i < count; ++i) ++next[digit(i)];
    std::exclusive_scan(next.begin(), next.begin() + digits, next.begin(), int64_t{0});
    for (int64_t i = 0; i < count; ++i) spare[next[digit(i)]++] = terms[i];
    std::swap(terms, spare);
  }
  return terms;
}

void check_row_update(std::string_view op, const Tensor& table, const Tensor& gradient) {
  require(table.rank() == 2 &&
              (is_half(table.dtype()) || table.dtype() == DType::kFloat32 || table.dtype() == DType::kUInt8),
          "{}: expected a table of float32, float16, bfloat16 or 8-bit rows, found {}{}", op, table.dtype(),
          table.shape());
  require(!device_holding(table), "{}: row-wise and 8-bit updates have no kernel for a GPU", op);
  require(table.is_contiguous() && table.impl().storage->writable,
          "{}: the table {} must be row-major and writable", op, table.shape());
  require(gradient.shape() == table_type(table).shape, "{}: the table {} cannot have the gradient {}", op,
          table.shape(), gradient.shape());
}

// Half and 8-bit rows are rounded at random. Data-parallel training leaves a random key on the table, so that
// every rank rounds alike. That key serves one update; without one, a new key is drawn.
Tensor take_rounding_key(const Tensor& table) {
  const Tensor shared = std::exchange(autograd::history_of(table).rounding_key, {});
  return shared ? shared : next_random_key();
}

// Sorts the gradient's terms by row, and updates each row once, by the sum of its terms.
void update_touched_rows(std::string_view op, const Tensor& table, const Tensor& gradient,
                         kernels::RowUpdate update) {
  const kernels::Table rows = kernel_table(table);
  if (rows.rows == 0 || rows.width == 0) return;
  if (table.dtype() != DType::kFloat32) update.key = read_random_key(take_rounding_key(table));

  const ScopedValue unrecorded(modes().grad_enabled, false);
  const std::vector<RowGradients> parts =
      is_sparse(gradient)
          ? *sparse_parts(gradient)
          : std::vector<RowGradients>{{arange(0, rows.rows), contiguous(to(gradient, DType::kFloat32))}};
  // The most terms that there can be. The sort needs two arrays of that size.
  int64_t room = 0;
  for (const RowGradients& part : parts) room += part.rows.numel();
  const auto memory = allocate_storage(2 * room * int64_t{sizeof(GradientTerm)});
  auto* unsorted = reinterpret_cast<GradientTerm*>(memory->data);
  const int64_t count = list_terms(parts, unsorted);
  const GradientTerm* terms = sort_by_row(unsorted, unsorted + room, count, rows.rows);
  const int64_t scratch_floats = kernels::update_scratch(rows.width);
  const Tensor scratch = Tensor::allocate(DType::kFloat32, {thread_count(), scratch_floats});

  begin_write(op, table);
  const FloatModes flushing = FloatModes::flushing_denormals();
  // The terms of one row may straddle two threads' ranges. The thread that has the first of them takes them
  // all.
  const auto next_row = [&](int64_t i) {
    while (i > 0 && i < count && terms[i].row == terms[i - 1].row) ++i;
    return i;
  };
  parallel_for(count, grain_for(2 + static_cast<double>(rows.width) / 16),
               [&](int64_t begin, int64_t end, int worker) {
                 if (begin > 0 && terms[end - 1].row == terms[begin - 1].row) return;
                 begin = next_row(begin);
                 kernels::update_rows(rows, update, terms + begin, next_row(end) - begin,
                                      scratch.data<float>() + worker * scratch_floats);
               });
}

}  // namespace

// Momentum and decay move every row, so with them a sparse gradient is made dense. An 8-bit table has no
// dense kernel, so it always goes by rows, and `update_by_rows` refuses those options.
bool goes_by_rows(const Tensor& parameter, const Tensor& gradient, const SGDOptions& options) {
  return parameter.dtype() == DType::kUInt8 || (is_sparse(gradient) && !device_holding(parameter) &&
                                                options.momentum == 0 && options.weight_decay == 0);
}

// `rowwise` keeps one accumulator for each row. The rows of a vector are single elements, so there it is
// ordinary Adagrad, which the dense kernel does.
bool goes_by_rows(const Tensor& parameter, const Tensor& gradient, const AdagradOptions& options) {
  return parameter.dtype() == DType::kUInt8 ||
         (is_sparse(gradient) && (!device_holding(parameter) || options.weight_decay != 0)) ||
         (options.rowwise && parameter.rank() > 1);
}

void update_by_rows(const Tensor& table, const Tensor& gradient, const SGDOptions& options) {
  check_row_update("SGD", table, gradient);
  require(options.momentum == 0 && options.weight_decay == 0,
          "SGD: an 8-bit table takes neither momentum nor weight_decay");
  const auto rate = static_cast<float>(options.maximize ? -options.lr : options.lr);
  update_touched_rows("SGD", table, gradient, {kernels::RowUpdate::kDescend, rate});
}

void update_by_rows(const Tensor& table, const Tensor& gradient, State& state,
                    const AdagradOptions& options) {
  check_row_update("Adagrad", table, gradient);
  require(options.weight_decay == 0, "Adagrad: sparse, row-wise and 8-bit updates take no weight_decay");
  const ScopedValue unrecorded(modes().grad_enabled, false);
  const char* name = options.rowwise ? "row_sum" : "sum";
  const Shape shape = state_shape(name, table);
  if (!find(state, "step")) state.emplace_back("step", zeros({}, DType::kFloat64));
  if (!find(state, name))
    state.emplace_back(name, full(shape, options.initial_accumulator_value, DType::kFloat32));
  Tensor& squares = *find(state, name);
  require(squares.shape() == shape, "Adagrad: {} has shape {}, expected {}", name, squares.shape(), shape);
  squares = contiguous(to(squares, DType::kFloat32));
  begin_write("Adagrad", squares);

  const auto steps = find(state, "step")->item<double>();
  const double rate = options.lr / (1 + steps * options.lr_decay);
  update_touched_rows("Adagrad", table, gradient,
                      {options.rowwise ? kernels::RowUpdate::kRowWiseAdagrad : kernels::RowUpdate::kAdagrad,
                       static_cast<float>(options.maximize ? -rate : rate), static_cast<float>(options.eps),
                       squares.data<float>()});
  *find(state, "step") = full({}, steps + 1, DType::kFloat64);
}

Shape state_shape(std::string_view name, const Tensor& parameter) {
  if (name == "row_sum" && parameter.rank() > 0) return {parameter.extent(0)};
  return parameter.dtype() == DType::kUInt8 ? table_type(parameter).shape : parameter.shape();
}

}  // namespace ebb::optim
