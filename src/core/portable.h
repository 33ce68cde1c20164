#pragma once

/// Marks a function that kernels on a GPU call too.
#ifdef __CUDACC__
#define EBB_PORTABLE __host__ __device__
#else
#define EBB_PORTABLE
#endif
