#include "cpu/products/unpacked.h"

#include <algorithm>

#include "cpu/products/micro/micro_kernel.h"

namespace ebb::kernels {

void multiply_unpacked(PanelProduct p, Matrix b, float* buffer) {
  const MicroKernel& kernel = micro_kernel(Arithmetic::kFloat32);
  const int64_t columns = p.columns;
  float* const c = p.c;
  for (int64_t j = 0; j < columns; j += kernel.panel_width) {
    p.columns = std::min(kernel.panel_width, columns - j);
    p.c = c + j;
    p.b = buffer;
    p.b_stride = kernel.panel_stride(columns - j);
    if (!kernel.use_unpacked_panel(b.from(0, j), p))
      pack_rows(b.from(0, j), p.depth, p.columns, buffer, p.b_stride);
    kernel.multiply(p);
  }
}

}  // namespace ebb::kernels
