#pragma once

#include "cuda/common/launch.h"
#include "cuda/reduction/split.h"

// The one reduction kernel. What it reduces is up to a `Rule`, which has:
//
//   State                        a partial result
//   identity()                   the state of no terms
//   start(result)                whatever `fetch` needs to know of a result: its *place*
//   fetch(place, term)           what a term reads from memory
//   add(state, place, fetched)   the state with that term
//   join(state, state)           the state of both their terms
//   finish(place, state)         stores a result
namespace ebb::cuda {

template <class Rule>
struct Tree {
  using State = typename Rule::State;
  static_assert(sizeof(State) <= Split::kStateBytes && Split::kThreads == kBlock);

  Rule rule;
  Split split;
  State* partials;  ///< [result][chunk]
  bool joins;       ///< Whether the terms are the partials of an earlier launch.

  __device__ void operator()(int64_t block) const {
    const int width = kBlock / split.lanes;
    const int thread = thread_in_block();
    const int lane = split.side_by_side ? thread / width : thread % split.lanes;
    const int64_t chunk = block / split.groups;
    const int64_t result =
        block % split.groups * width + (split.side_by_side ? thread % width : thread / split.lanes);

    State state = result < split.results ? accumulate(result, chunk, lane) : rule.identity();
    State* const states = shared_memory<State>();
    for (int half = split.lanes / 2; half > 0; half /= 2) {
      states[thread] = state;
      __syncthreads();
      if (lane < half) state = rule.join(state, states[thread + half * (split.side_by_side ? width : 1)]);
      __syncthreads();
    }
    if (lane > 0 || result >= split.results) return;
    if (split.chunks > 1) {
      partials[result * split.chunks + chunk] = state;
    } else {
      rule.finish(rule.start(result), state);
    }
  }

  __device__ State accumulate(int64_t result, int64_t chunk, int lane) const {
    State state = rule.identity();
    const int64_t length = ceil_div(split.terms, split.chunks);
    const int64_t end = std::min((chunk + 1) * length, split.terms);
    int64_t term = chunk * length + lane;
    if (joins) {
      for (; term < end; term += split.lanes) state = rule.join(state, partials[result * split.terms + term]);
      return state;
    }
    // Several loads are started before the first is used, since one at a time cannot keep memory busy.
    constexpr int kInFlight = 4;
    const auto place = rule.start(result);
    for (; term < end; term += kInFlight * split.lanes) {
      decltype(rule.fetch(place, term)) fetched[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (term + i * split.lanes < end) fetched[i] = rule.fetch(place, term + i * split.lanes);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (term + i * split.lanes < end) state = rule.add(state, place, fetched[i]);
      }
    }
    return state;
  }
};

/// `scratch` has `split.scratch_bytes()`.
template <class Rule>
void launch_reduction(const Rule& rule, const Split& split, std::byte* scratch) {
  using State = typename Rule::State;
  auto* const partials = reinterpret_cast<State*>(scratch);
  launch_blocks(split.groups * split.chunks, kBlock * sizeof(State),
                Tree<Rule>{rule, split, partials, false});
  if (split.chunks == 1) return;
  Split last(split.results, split.chunks, /*side_by_side=*/false);
  last.chunks = 1;
  launch_blocks(last.groups, kBlock * sizeof(State), Tree<Rule>{rule, last, partials, true});
}

}  // namespace ebb::cuda
