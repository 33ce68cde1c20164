// Operators that only ONNX models reach. They are bound so that the operator tests can call them too.

#include "bindings.h"
#include "graph/tracer.h"
#include "ops/elementwise/bit_cast.h"
#include "ops/products/determinant.h"
#include "ops/sequence/fourier.h"
#include "ops/spatial/regions.h"

namespace ebb::python {

EBB_BINDINGS(m) {
  m.def("_bit_cast", &bit_cast);
  m.def("_determinant", &determinant);
  m.def("_fourier_transform", &fourier_transform);
  m.def("_one_sided_fourier_transform", &one_sided_fourier_transform);
  m.def("_roi_align", [](const Tensor& x, const Tensor& boxes, const Tensor& images, int64_t side) {
    return pool_regions(x, boxes, images, {RegionAttrs::kMeanOfSamples, side, side, 1});
  });
  m.def("_suppress_overlaps", [](const Tensor& boxes, const Tensor& scores, const Tensor& most,
                                 const Tensor& overlap, const Tensor& least) {
    return suppress_overlaps(boxes, scores, most, overlap, least, false, Tracer::new_symbol());
  });
}

}  // namespace ebb::python
