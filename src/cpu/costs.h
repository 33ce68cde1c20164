#pragma once

#include <algorithm>
#include <cstdint>

// What work costs on a CPU. Kernels and passes choose among methods by these numbers, and cut work for
// threads by them. They are constants rather than measurements, so that a plan and its bits are the same on
// every run. Times are in nanoseconds on one core, and mostly their ratios matter.

namespace ebb::costs {

// A step of a plan. Round figures for a core of about 3 GHz with two 256-bit multiply-add units.
inline constexpr double kKernelCall = 60;
inline constexpr double kFlop = 1.0 / 80;
inline constexpr double kStreamedByte = 1.0 / 50;  ///< Read or written while computing.
inline constexpr double kClaimTask = 40;           ///< For a thread to pick up a chain of steps.
inline constexpr double kForkAndJoin = 1500;       ///< To wake the other threads and wait for them.

// Copies and views. Read from bench/splits.py.
inline constexpr double kStartLoop = 30;      ///< To call a small kernel, or to set up a strided loop in one.
inline constexpr double kCopiedByte = 0.03;   ///< Wherever it lies: for cutting work.
inline constexpr double kCachedByte = 0.015;  ///< Copied within a core's own caches,
inline constexpr double kDistantByte = 0.04;  ///< and beyond them.
inline constexpr double kTransposedWord = 0.1;  ///< To move a lone 4-byte element with vectors,
inline constexpr double kLoneElement = 0.3;     ///< and any element without.
inline constexpr double kShortRun = 2;   ///< To compute on adjacent elements that do not fill a vector,
inline constexpr double kLongRun = 0.2;  ///< and to start on some that do.
inline constexpr int64_t kOwnCacheBytes = 512 << 10;  ///< The smallest L2 cache of current cores.

// The least that is worth a thread, as round figures for a microsecond or two. Grains count elements, of
// functions as cheap as a sum or as costly as an exponential.
inline constexpr int64_t kCheapVectorGrain = 16384, kCostlyVectorGrain = 4096;
inline constexpr int64_t kCheapScalarGrain = 4096, kCostlyScalarGrain = 512;
inline constexpr int64_t kFixedPointGrain = 8192;
inline constexpr int64_t kOneThreadCopyBytes = 64 << 10;
/// A row of so many bytes is long, and is copied in parts of so many.
inline constexpr int64_t kLongRowBytes = 64 << 10, kRowPartBytes = 32 << 10;

// Products and convolutions. These steer how work is blocked and shared,
// and change no bit. They are round figures that suit the models of bench/ on AMD Zen cores.

/// Float32 multiply-adds in a nanosecond on one core, roughly. They only decide what is worth sharing.
inline constexpr double kProductMacsPerNanosecond = 40;
inline constexpr double kConvolutionMacsPerNanosecond = 64;
inline constexpr double kByteDepthwiseMacsPerNanosecond = 16;
inline constexpr double kWeightsPackedPerNanosecond = 2;
/// Fetching B takes as long as multiplying so many rows by it, and an epilogue as long as so many steps.
inline constexpr int64_t kRowsPerFetchOfB = 4;
inline constexpr int64_t kStepsPerEpilogue = 4;

/// The bytes of L2 cache that a block of A may take. The rest is for the panels of B and for C.
constexpr int64_t block_cache_bytes(int64_t l2) { return std::clamp<int64_t>(l2, 256 << 10, 2 << 20) / 2; }
/// A shorter row of A counts as this many bytes, since its row of C takes room too.
inline constexpr int64_t kLeastRowBytes = 512;
/// The rows that a block needs to pay for fetching all of B, or for packing it.
inline constexpr int64_t kRowsToRepayFetching = 48;
inline constexpr int64_t kRowsToRepayPacking = 128;
/// Up to so many rows read a B with adjacent columns where it lies.
inline constexpr int64_t kRowsWithoutPacking = 18;
/// Rows of A that span fewer floats are taken to be in the cache, and are not prefetched.
inline constexpr int64_t kCachedRowsFloats = 32 << 10;
/// A block holds the whole depth of A if that leaves room for so many rows.
inline constexpr int64_t kRowsToHoldAllChains = 64;
/// The most columns whose results wait in a thread's scratch. It is a multiple of every panel's width.
inline constexpr int64_t kWidestStrip = 1024;
/// Blocks are cut smaller until the threads are busy for this share of the time.
inline constexpr double kLeastBalance = 0.85;

/// With a dot instruction, so many blocks of bytes fit the L2 cache.
inline constexpr int64_t kByteBlocksInL2 = 8;
/// With more rows in a block of bytes, the lines of C would leave the cache half written.
inline constexpr int64_t kMostByteRows = 204;
/// The windows in a block of a direct convolution, and the tiles in a block of Winograd's: enough to hide the
/// fetching of the filter, and few enough to stay in the L2 cache.
inline constexpr int64_t kMostWindows = 120;
inline constexpr int64_t kLeastWinogradTiles = 18;
inline constexpr int64_t kMostWinogradTiles = 48;
inline constexpr int64_t kMostByteWinogradTiles = 60;
/// A filter of up to so many floats stays in the cache without being prefetched.
inline constexpr int64_t kCachedFilterFloats = 16384;
/// The same for tiles along a line, which have better use for the prefetching.
inline constexpr int64_t kCachedLineFilterFloats = 65536;
/// The largest filter that a separable convolution takes in, since it reads it again for each band.
inline constexpr int64_t kMostSeparableFilterFloats = 1 << 15;
/// The outputs in a band of a separable convolution that make the cost of starting one negligible.
inline constexpr int64_t kBandPixels = 256;
/// The floats of input that a depthwise convolution revisits for each vector of channels.
inline constexpr int64_t kDepthwiseBandFloats = 1 << 14;
/// Winograd's method on bytes needs so many channels each way. Its filter takes 32 / 9 times the memory, so
/// it stops at so many pairs of an input and an output channel.
inline constexpr int64_t kLeastByteWinogradChannels = 32;
inline constexpr int64_t kMostByteWinogradPairs = 256 * 256;
/// The adjacent elements of a window that it takes to pay for finding their zeros.
inline constexpr int64_t kLeastSparseSegment = 32;
/// Up to so many queries of attention do not get a lane each, if there are so many keys for each of them.
inline constexpr int64_t kFewQueries = 4;
inline constexpr int64_t kKeysPerFewQuery = 8;
/// So many queries repay copying their keys and values side by side.
inline constexpr int64_t kQueriesToGatherKeys = 256;

// These choose between methods that round differently, so they must never follow from a timing at run time, a
// cache size or a batch size. Their origin is the same.

/// Packing a row of A for paired products takes as long as multiplying it by some twenty columns.
inline constexpr int64_t kLeastPairedDepth = 96;
inline constexpr int64_t kLeastPairedColumns = 128;
/// Fewer tiles along a line take as long as so many, since they wait for their larger filter.
inline constexpr int64_t kLeastLineTiles = 12;
/// Below the first, or up to the second, a direct convolution reads each line of a window as one segment.
inline constexpr int64_t kFewInputChannels = 32;
inline constexpr int64_t kFewOutputChannels = 4;
/// A shorter dot product spends more time on adding up its lanes than a tile would waste.
inline constexpr int64_t kLeastDotDepth = 32;
/// The steps in a segment, for each output channel, from which the thin micro-kernel is the faster.
inline constexpr int64_t kThinStepsPerColumn = 12;
/// The gradient of a filter cuts its pixels into slabs of at least so many, each with partial sums as large
/// as the filter. It aims at so many products, which threads divide further, or so many depthwise slabs.
inline constexpr int64_t kLeastSlabPixels = 512;
inline constexpr int64_t kSlabTasks = 16;
inline constexpr int64_t kDepthwiseSlabs = 64;

}  // namespace ebb::costs
