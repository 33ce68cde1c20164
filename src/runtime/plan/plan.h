#pragma once

#include <set>
#include <vector>

#include "core/sizes/symbolic.h"
#include "core/threads/tasks.h"
#include "graph/graph.h"
#include "ops/backend.h"

namespace ebb {

/// One kernel call, on tensors whose sizes and strides are final.
struct Step {
  const Node* node;  ///< Null for a copy of a stage's input or output.
  const Operator* op;
  const Kernel* kernel;
  Attributes attrs;
  Tensors in;
  Tensors out;
  std::shared_ptr<detail::Storage> scratch = nullptr;
  /// See Wave. The steps of a wave are consecutive, as are those of each of its chains. Waves count from 1; 0
  /// means that the step is in none, and runs alone.
  uint32_t wave = 0;
  uint32_t chain = 0;
  bool is_repeat = false;  ///< Computes again what was dropped to save memory.
  /// For a long step: into how many parts its loops are cut, so that a run can be cancelled between them.
  int bites = 0;

  Call call() const { return {*op, in, out, attrs, scratch ? scratch->data : nullptr}; }
};

/// In place of the index of a step, buffer or result, where there is none.
inline constexpr size_t kNone = SIZE_MAX;

/// Memory that steps write.
struct Buffer {
  std::shared_ptr<detail::Storage> storage;
  const Node* node;  ///< The node that writes it first. Null as in Step.
  size_t first_step = kNone;
  size_t last_step = 0;
  bool is_scratch = false;
  /// The index of a later buffer in whose memory this one lies: an output that overwrites it in place, or a
  /// concatenation that it is a slice of. The container lives as long as both.
  size_t container = kNone;
  /// Its index in `Plan::results`, or its container's. With kNone, it is in the arena.
  size_t result = kNone;
  int64_t offset = 0;  ///< In bytes, from the start of that result or of the arena.

  int64_t bytes() const { return storage->bytes; }
};

/// Steps that run in parallel. A chain is a series of steps that one thread runs in order, and it starts as
/// soon as the chains whose results it reads have ended. Chain i is the steps [starts[i], starts[i + 1]).
struct Wave {
  TaskGraph chains;
  std::vector<size_t> starts = {};
};

class Recordings;

/// The kernel calls of some nodes for one set of sizes, and the place of every tensor. Its tensors point
/// nowhere until the input storages are set and `place` is called, so a plan serves one thread at a time.
struct Plan {
  const Backend* backend = &cpu_backend();
  Tensors inputs;
  Tensors outputs;
  std::vector<Step> steps;
  std::vector<Wave> waves;
  std::vector<Buffer> buffers;
  /// The buffers that outlive the plan, and so lie outside the arena. For a run, one per output.
  std::vector<size_t> results;
  int64_t arena_bytes = 0;
  /// What a device has recorded of earlier runs. Null on the host, and before the first.
  mutable std::shared_ptr<Recordings> recordings;

  /// Points the buffers at an arena, and at memory for each result.
  void place(std::byte* arena, List<std::byte*> result_memory) const;
};

/// The input of the planner: nodes of a graph whose sizes all follow from `inputs` and the bound symbols,
/// with the values that they read from outside and those that they hand on.
struct Stage {
  /// How results are handed over.
  enum Delivery : uint8_t {
    kRowMajor,  ///< Each output is row-major, in a buffer of its own.
    kDense,     ///< Each output is dense, in a buffer of its own, with its axes in any order.
    kAsViews,   ///< Outputs may be any views, and share buffers.
  };

  Tensors inputs;
  std::vector<const Node*> nodes;
  Tensors outputs;
  Delivery delivery = kRowMajor;
  /// Whether strided inputs are first copied, so that no result depends on how a caller stores its data.
  bool tidies_inputs = false;
  /// Concatenations that extend their first input in place, as when a State's cache grows. That input is one
  /// of the stage's, and has room after it for the others.
  std::set<const Node*> appending = {};
  const Backend* backend = &cpu_backend();
};

/// `actual` holds a tensor for each of the stage's inputs, of which only dtype, sizes and strides are read.
/// Allocates no memory for elements.
Plan make_plan(const Stage& stage, TensorList actual, const Bindings& bindings);

/// The two halves of `make_plan`. Between them every buffer has one writer, and steps may be reordered or
/// repeated.
Plan record_steps(const Stage& stage, TensorList actual, const Bindings& bindings);
void complete_plan(Plan& plan);

Attributes substitute(const Attributes& attrs, const Bindings& bindings);

}  // namespace ebb
