// A team reads its line several times, and finds it in the L1 cache after the first. Each member reads and
// writes the same elements in every pass, so an output can replace an input.
#include "cuda/normalization/normalization.h"

#include <cmath>

#include "cuda/common/team.h"
#include "cuda/reduction/tree.h"

namespace ebb::cuda {
namespace {

struct NormRow {
  const NormRows& rows;
  int64_t start;
  Team team;

  __device__ float at(int64_t i) const {
    return rows.residual ? rows.x[start + i] + rows.residual[start + i] : rows.x[start + i];
  }
  __device__ float weighted(float value, int64_t i) const {
    return rows.weight ? value * rows.weight[i] : value;
  }

  template <class Term>
  __device__ float mean_of(Term term) const {
    float sum = 0;
#pragma unroll 4
    for (int64_t i = team.member; i < rows.length; i += team.size) sum += term(i);
    return team.sum(sum) / static_cast<float>(rows.length);
  }

  template <class Compute>
  __device__ void write(float* out, Compute compute) const {
    team.map(rows.length, compute, [&](int64_t i, float value) { out[start + i] = value; });
  }

  __device__ RowStatistics statistics() const {
    // Summing differences from the first element keeps the digits of a row that lies far from zero.
    const float pivot = rows.centered ? at(0) : 0;
    const float mean = rows.centered ? pivot + mean_of([&](int64_t i) { return at(i) - pivot; }) : 0;
    const float variance = mean_of([&](int64_t i) { return (at(i) - mean) * (at(i) - mean); });
    return {mean, 1 / std::sqrt(variance + rows.eps)};
  }
};

__device__ float standardized(float x, RowStatistics statistics) {
  return (x - statistics.mean) * statistics.inverse_deviation;
}

struct Normalizer : Norm {
  __device__ void operator()(int64_t number, Team team) const {
    const NormRow row{rows, number * rows.length, team};
    const RowStatistics statistics = row.statistics();
    row.write(y, [&](int64_t i) {
      const float scaled = row.weighted(standardized(row.at(i), statistics), i);
      return bias ? scaled + bias[i] : scaled;
    });
  }
};

struct InputGradient : NormBackward {
  __device__ void operator()(int64_t number, Team team) const {
    const NormRow row{rows, number * rows.length, team};
    const RowStatistics own = row.statistics();
    if (team.member == 0) statistics[number] = own;
    const auto unit = [&](int64_t i) { return standardized(row.at(i), own); };
    const auto gradient = [&](int64_t i) { return row.weighted(dy[row.start + i], i); };
    const float along = row.mean_of([&](int64_t i) { return gradient(i) * unit(i); });
    const float offset = rows.centered ? row.mean_of(gradient) : 0;
    row.write(dx,
              [&](int64_t i) { return (gradient(i) - unit(i) * along - offset) * own.inverse_deviation; });
  }
};

struct ParameterGradients : NormBackward {
  struct State {
    double weight, bias;
  };
  struct Term {
    float x, dy;
    RowStatistics statistics;
  };

  __device__ State identity() const { return {}; }
  __device__ int64_t start(int64_t column) const { return column; }
  __device__ Term fetch(int64_t column, int64_t row) const {
    return {rows.x[row * rows.length + column], dy[row * rows.length + column], statistics[row]};
  }
  __device__ State add(State state, int64_t /*column*/, const Term& term) const {
    return join(state, {term.dy * standardized(term.x, term.statistics), term.dy});
  }
  __device__ State join(State a, State b) const { return {a.weight + b.weight, a.bias + b.bias}; }
  __device__ void finish(int64_t column, State state) const {
    dweight[column] = static_cast<float>(state.weight);
    dbias[column] = static_cast<float>(state.bias);
  }
};

/// Its functions pass on the places of elements in the whole array.
struct SoftmaxLine {
  int64_t start, length, step;
  Team team;

  template <class Body>
  __device__ void for_each(Body body) const {
#pragma unroll 4
    for (int64_t i = team.member; i < length; i += team.size) body(start + i * step);
  }

  template <class Compute>
  __device__ void write(float* out, Compute compute) const {
    team.map(
        length, [&](int64_t i) { return compute(start + i * step); },
        [&](int64_t i, float value) { out[start + i * step] = value; });
  }
};

struct SoftmaxLines : Softmax {
  __device__ void operator()(int64_t number, Team team) const {
    const int64_t start = inner == 1 ? number * length : number / inner * length * inner + number % inner;
    const SoftmaxLine line{start, length, inner, team};
    dy ? differentiate(line) : normalize(line);
  }

  /// The maximum passes over a NaN, which still reaches every result through the sum.
  __device__ void normalize(const SoftmaxLine& line) const {
    float largest = -INFINITY;
    line.for_each([&](int64_t i) { largest = std::fmax(largest, in[i]); });
    largest = line.team.reduce(largest, [](float a, float b) { return std::fmax(a, b); });
    // The terms of the maxima, which are ones, are kept apart, so that log1p keeps the digits of the rest.
    float rest = 0, ties = 0;
    line.for_each([&](int64_t i) {
      const float shifted = in[i] - largest;
      ties += shifted == 0 ? 1.0F : 0.0F;
      rest += shifted == 0 ? 0.0F : std::exp(shifted);
    });
    rest = line.team.sum(rest);
    rest += line.team.sum(ties) - 1;
    const float term = logarithmic ? std::log1p(rest) : 1 / (1 + rest);
    line.write(out, [&](int64_t i) {
      return logarithmic ? in[i] - largest - term : std::exp(in[i] - largest) * term;
    });
  }

  __device__ void differentiate(const SoftmaxLine& line) const {
    float sum = 0;
    line.for_each([&](int64_t i) { sum += logarithmic ? dy[i] : dy[i] * in[i]; });
    sum = line.team.sum(sum);
    line.write(
        out, [&](int64_t i) { return logarithmic ? dy[i] - std::exp(in[i]) * sum : in[i] * (dy[i] - sum); });
  }
};

}  // namespace

void run(const Norm& norm) { launch_teams(norm.rows.count, norm.rows.length, false, Normalizer{norm}); }

void run(const NormBackward& backward) {
  launch_teams(backward.rows.count, backward.rows.length, false, InputGradient{backward});
  launch_reduction(ParameterGradients{backward}, backward.columns, backward.partials);
}

void run(const Softmax& softmax) {
  launch_teams(softmax.outer * softmax.inner, softmax.length, softmax.inner > 1, SoftmaxLines{softmax});
}

}  // namespace ebb::cuda
