#include "core/check.h"
#include "core/shuffle.h"
#include "distributed/world.h"
#include "ebb/autograd.h"
#include "ebb/ops/elementwise.h"
#include "ebb/ops/movement.h"
#include "ops/device.h"
#include "ops/in_place.h"
#include "ops/movement/copy.h"

namespace ebb::distributed {
namespace {

// Collects the actions of one collective operation, and then queues them.
class Collective {
 public:
  Collective(std::string_view name, const Tensor& x) : name_(name), type_(type_of(x)) {}

  // MPI needs row-major memory. `source` gives x in that form, to read. `destination` gives it to write, and
  // if that is a copy, it is copied back to x at the end.
  Tensor source(const Tensor& x) const {
    require(type_of(x) == type_, "{}: expected {}, found {}", name_, to_string(type_), to_string(type_of(x)));
    require(!device_holding(x), "{}: collectives take only tensors on the CPU", name_);
    const NoGrad no_grad;
    return contiguous(alias(x));
  }
  Tensor destination(const Tensor& x) {
    begin_write(name_, x);
    const Tensor dense = source(x);
    if (!x.is_contiguous()) copies_.emplace_back(dense, alias(x));
    return dense;
  }

  void copy(const Tensor& from, const Tensor& to) {
    actions_.emplace_back([=] {
      if (from.bytes() != to.bytes()) copy_elements(from, to);
      return Mpi::Request();
    });
  }

  // Queues `send(mpi, byte offset, elements)` for each piece of the tensor. `send` must hold its tensors,
  // since it runs later.
  template <class Send>
  void in_pieces(const Send& send) {
    const int64_t count = type_.shape.numel().value();
    const int64_t item = item_size(type_.dtype);
    for (int64_t first = 0; first < count && get_world_size() > 1; first += kPieceBytes / item) {
      const auto length = static_cast<int>(std::min(kPieceBytes / item, count - first));
      actions_.emplace_back([=] { return send(World::get().mpi(), first * item, length); });
    }
  }

  void broadcast(const Tensor& x, int root) {
    in_pieces([=](Mpi& mpi, int64_t offset, int count) {
      return mpi.broadcast(x.bytes() + offset, count * static_cast<int>(item_size(x.dtype())), root);
    });
  }

  Work start(std::string_view detail = {}) {
    for (const auto& [from, to] : copies_) copy(from, to);
    return World::get().start(fmt::format("{}{} of {}", name_, detail, to_string(type_)),
                              std::move(actions_));
  }

 private:
  std::string_view name_;
  Type type_;
  std::vector<World::Action> actions_;
  std::vector<std::pair<Tensor, Tensor>> copies_;
};

std::string_view describe(ReduceOp op) {
  constexpr std::string_view kNames[] = {" (sum)", " (product)", " (min)", " (max)"};
  return kNames[static_cast<int>(op)];
}

void require_one_each(std::string_view name, TensorList tensors) {
  require(std::ssize(tensors) == get_world_size(), "{}: expected one tensor for each of {} ranks, found {}",
          name, get_world_size(), tensors.size());
}

Work compressed(const GradBucket& bucket, DType dtype) {
  const NoGrad no_grad;
  const Tensor narrow = to(bucket.buffer / bucket.divisor, dtype);
  return all_reduce_async(narrow).then([narrow, buffer = bucket.buffer] { copy_elements(narrow, buffer); });
}

}  // namespace

Work barrier_async() { return World::get().start("barrier", {}); }

Work broadcast_async(const Tensor& x, int source) {
  require(source >= 0 && source < get_world_size(), "broadcast: there is no rank {} among {}", source,
          get_world_size());
  Collective collective("broadcast", x);
  collective.broadcast(source == get_rank() ? collective.source(x) : collective.destination(x), source);
  return collective.start(fmt::format(" from {}", source));
}

Work all_reduce_async(const Tensor& x, ReduceOp op) {
  Collective collective("all_reduce", x);
  collective.in_pieces([dense = collective.destination(x), op](Mpi& mpi, int64_t offset, int count) {
    return mpi.all_reduce(dense.bytes() + offset, count, dense.dtype(), op);
  });
  return collective.start(describe(op));
}

Work all_gather_async(TensorList outputs, const Tensor& x) {
  require_one_each("all_gather", outputs);
  Collective collective("all_gather", x);
  Tensors dense;
  for (const Tensor& output : outputs) dense.push_back(collective.destination(output));
  collective.copy(collective.source(x), dense[get_rank()]);
  for (int rank = 0; rank < get_world_size(); ++rank) collective.broadcast(dense[rank], rank);
  return collective.start();
}

Work reduce_scatter_async(const Tensor& output, TensorList inputs, ReduceOp op) {
  require_one_each("reduce_scatter", inputs);
  Collective collective("reduce_scatter", output);
  const Tensor result = allocate_tensor(type_of(output));  // The output may be one of the inputs.
  for (int rank = 0; rank < get_world_size(); ++rank) {
    collective.in_pieces(
        [mine = collective.source(inputs[rank]), result, op, rank](Mpi& mpi, int64_t offset, int count) {
          return mpi.reduce(mine.bytes() + offset, result.bytes() + offset, count, result.dtype(), op, rank);
        });
  }
  collective.copy(get_world_size() > 1 ? result : collective.source(inputs[0]),
                  collective.destination(output));
  return collective.start(describe(op));
}

Work allreduce_hook(const GradBucket& bucket) {
  const NoGrad no_grad;
  if (bucket.divisor != 1) div_(bucket.buffer, bucket.divisor);
  return all_reduce_async(bucket.buffer);
}

Work fp16_compress_hook(const GradBucket& bucket) { return compressed(bucket, DType::kFloat16); }
Work bf16_compress_hook(const GradBucket& bucket) { return compressed(bucket, DType::kBFloat16); }

std::vector<int64_t> shard(int64_t count, int rank, int world_size, std::optional<uint64_t> seed,
                           bool drop_last) {
  require(count >= 0 && rank >= 0 && rank < world_size, "shard: cannot give rank {} of {} a share of {}",
          rank, world_size, count);
  std::vector<int64_t> positions((count + (drop_last ? 0 : world_size - 1)) / world_size);
  for (int64_t i = 0; i < std::ssize(positions); ++i) {
    const int64_t position = (i * world_size + rank) % count;
    positions[i] = seed ? shuffled(position, count, *seed) : position;
  }
  return positions;
}

}  // namespace ebb::distributed
