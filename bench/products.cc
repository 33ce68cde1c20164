// Float32 products against the FMA limit, which is measured between the products of the same run.
// EBB_ISA=avx2 holds both to that instruction set.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <vector>

#include "core/allocator.h"
#include "core/threads/parallel.h"

#include "cpu/limits.h"
#include "cpu/products/gemm.h"

namespace ebb::kernels {
namespace {

enum Form : uint8_t {
  kPacked,
  kStreamed,  // Packed weights that are too many for the caches, as those of a whole model are.
  kPaired,    // Streamed too. These take fewer multiplications than are counted, so they can pass the limit.
  kPlain,
  kTransposedB,
  kTransposedA,
};

template <class F>
double seconds_for(const F& job) {
  const auto start = std::chrono::steady_clock::now();
  job();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

class Floats {
 public:
  explicit Floats(int64_t count) : storage_(allocate_lasting_storage(4 * count + 4)) {
    for (int64_t i = 0; i < count; ++i) data()[i] = static_cast<float>(i * 7919 % 2003 - 1001) / 1003;
  }
  float* data() const { return reinterpret_cast<float*>(storage_->data); }

 private:
  std::shared_ptr<detail::Storage> storage_;
};

void product(benchmark::State& state, Form form) {
  const int64_t m = state.range(0), n = state.range(1), k = state.range(2);
  const ThreadLimit threads(static_cast<int>(state.range(3)));
  const Packing packing = form == kPaired  ? Packing::kPaired
                          : form < kPaired ? Packing::kPanels
                                           : Packing::kNone;
  const int64_t b_size = packed_size(packed_depth(k, packing), n);
  const int64_t copies = form == kStreamed || form == kPaired ? (int64_t{16} << 20) / b_size + 1 : 1;
  const Floats a(m * k), b(copies * b_size), c(m * n);
  Gemm g{.rows = m, .columns = n, .depth = k, .packing = packing, .c = c.data(), .c_stride = n};
  g.a = form == kTransposedA ? Matrix{a.data(), 1, m} : Matrix{a.data(), k, 1};
  g.b = form == kTransposedB ? Matrix{b.data(), 1, k} : Matrix{b.data(), n, 1};
  if (packing != Packing::kNone) {
    const Floats weights(k * n);
    for (int64_t i = 0; i < copies; ++i)
      pack_matrix({weights.data(), n}, k, n, packing, b.data() + i * b_size);
  }
  const Floats scratch(gemm_scratch_bytes(g) / 4);

  const int64_t repeats = std::max(copies, 20'000'000 / (m * n * k));
  std::vector<double> rates, limits;
  for (auto _ : state) {
    const double seconds = seconds_for([&] {
      for (int64_t i = 0; i < repeats; ++i) {
        g.b.data = b.data() + i % copies * b_size;
        gemm(g, reinterpret_cast<std::byte*>(scratch.data()));
      }
    });
    state.SetIterationTime(seconds);
    rates.push_back(2e-9 * static_cast<double>(repeats * m * n * k) / seconds);
    double flops = 0;
    const double probe_seconds =
        seconds_for([&] { flops = static_cast<double>(saturate_arithmetic(20000)); });
    limits.push_back(1e-9 * flops / probe_seconds * thread_count());
  }
  state.counters["GFLOP/s"] = median(rates);
  state.counters["limit"] = median(limits);
  state.counters["percent"] = 100 * median(rates) / median(limits);
}

/// Streamed weights in blocks. One row is bound by the bytes read, and many by the multiply-adds.
void block_product(benchmark::State& state, BlockType type, Packing packing) {
  const int64_t m = state.range(0), n = state.range(1), k = state.range(2);
  const ThreadLimit threads(static_cast<int>(state.range(3)));
  const int64_t b_size = n * type.row_bytes(k) / 4, copies = (int64_t{m > 8 ? 4 : 48} << 20) / b_size + 1;
  const Floats a(m * k), b(copies * b_size), c(m * n);
  std::fill_n(b.data(), copies * b_size, 0x1.444444p-25F);  // Every field is then a usual number.
  Gemm g{.rows = m,
         .columns = n,
         .depth = k,
         .a = {a.data(), k},
         .packing = packing,
         .blocks = type,
         .c = c.data(),
         .c_stride = n};
  const Floats scratch(gemm_scratch_bytes(g) / 4);
  std::vector<double> rates;
  for (auto _ : state) {
    const double seconds = seconds_for([&] {
      for (int64_t i = 0; i < copies; ++i) {
        g.b.data = b.data() + i * b_size;
        gemm(g, reinterpret_cast<std::byte*>(scratch.data()));
      }
    });
    state.SetIterationTime(seconds);
    rates.push_back(1e-9 * static_cast<double>(copies) / seconds);
  }
  state.counters["GFLOP/s"] = median(rates) * static_cast<double>(2 * m * n * k);
  state.counters["GB/s"] = median(rates) * static_cast<double>(4 * b_size);
}

void add_blocks(BlockType type, Packing packing) {
  const std::string name =
      (packing == Packing::kByteBlocks ? "byte_blocks/" : "float_blocks/") + std::string(type.name());
  auto* cases = benchmark::RegisterBenchmark(name.c_str(), block_product, type, packing);
  cases->ArgNames({"m", "n", "k", "threads"})->UseManualTime()->Unit(benchmark::kMillisecond)->Iterations(5);
  cases->ArgsProduct({{1, 8, 256}, {576, 2048}, {1536}, {1, 2}});
}

void add(const char* name, Form form, std::initializer_list<std::vector<int64_t>> sizes) {
  auto* cases = benchmark::RegisterBenchmark(name, product, form);
  cases->ArgNames({"m", "n", "k", "threads"})->UseManualTime()->Unit(benchmark::kMillisecond)->Iterations(9);
  for (const auto& size : sizes) {
    for (const int threads : {1, 2}) cases->Args({size[0], size[1], size[2], threads});
  }
}

[[maybe_unused]] const bool kRegistered = [] {
  add("packed", kPacked, {{1024, 1024, 1024}, {4096, 768, 3072}, {64, 256, 761}, {12544, 96, 16}});
  for (const Form form : {kStreamed, kPaired}) {
    if (form == kPaired && !pairing_pays(128, 384, 384)) continue;
    add(form == kPaired ? "paired" : "streamed", form,
        {{1, 3072, 768},
         {16, 384, 384},
         {16, 1536, 384},
         {16, 384, 1536},
         {128, 384, 384},
         {128, 1536, 384},
         {128, 384, 1536},
         {784, 128, 128}});
  }
  add("a_b", kPlain, {{1024, 1024, 1024}, {2048, 256, 1024}, {1, 3072, 768}});
  add("a_bt", kTransposedB, {{1024, 1024, 1024}, {2048, 1024, 256}, {32, 512, 512}, {1, 3072, 768}});
  add("at_b", kTransposedA, {{1024, 1024, 1024}, {1024, 256, 2048}, {256, 256, 2048}});
  for (const BlockFormat format :
       {BlockFormat::kQ4_0, BlockFormat::kQ8_0, BlockFormat::kQ4_K, BlockFormat::kQ6_K})
    add_blocks({format}, Packing::kByteBlocks);
  for (const Packing packing : {Packing::kByteBlocks, Packing::kFloatBlocks})
    add_blocks({BlockFormat::kNBits4, 4, 0, 32}, packing);
  add_blocks({BlockFormat::kFloat16}, Packing::kFloatBlocks);
  return true;
}();

}  // namespace
}  // namespace ebb::kernels
