#include "ebb/distributed.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "ebb/distributed/data_parallel.h"

namespace ebb::python {

using namespace distributed;
using nn::parallel::DistributedDataParallel;

// Waiting keeps the GIL, since Python's hooks may run under the queue's lock.
EBB_BINDINGS(m) {
  nb::class_<Work>(m, "Work")
      .def("is_completed", &Work::is_completed)
      .def("wait", &Work::wait)
      .def("then", [](const Work& self, const nb::callable& action) {
        return self.then([held = share(action)] {
          if (Py_IsInitialized()) (*held)();
        });
      });
  m.def("init_world", &init);
  m.def("has_world", &is_initialized);
  m.def("get_rank", &get_rank);
  m.def("get_world_size", &get_world_size);
  m.def("barrier_async", &barrier_async);
  m.def("broadcast_async", &broadcast_async);
  m.def("all_reduce_async",
        [](const Tensor& x, int op) { return all_reduce_async(x, static_cast<ReduceOp>(op)); });
  m.def("all_gather_async", &all_gather_async);
  m.def("reduce_scatter_async", [](const Tensor& output, TensorList inputs, int op) {
    return reduce_scatter_async(output, inputs, static_cast<ReduceOp>(op));
  });
  m.def("shard", &shard, "count"_a, "rank"_a, "world_size"_a, "seed"_a.none(), "drop_last"_a);
  for (const auto& [name, hook] : {std::pair("allreduce_hook", &allreduce_hook),
                                   {"fp16_compress_hook", &fp16_compress_hook},
                                   {"bf16_compress_hook", &bf16_compress_hook}}) {
    m.def(name, [hook = hook](const Tensor& buffer, double divisor) { return hook({0, buffer, divisor}); });
  }

  nb::class_<DistributedDataParallel>(m, "DataParallel")
      .def("__init__",
           [](DistributedDataParallel* self, nn::ModulePtr module, bool broadcast_buffers,
              int64_t bucket_bytes) {
             new (self) DistributedDataParallel(std::move(module), {broadcast_buffers, bucket_bytes});
           })
      .def("bucket_order", [](const DistributedDataParallel& self) { return self.tensor("bucket_order"); })
      .def("prepare_forward", &DistributedDataParallel::prepare_forward)
      .def("set_sync", &DistributedDataParallel::set_sync)
      .def("begin_join", &DistributedDataParallel::begin_join)
      .def("end_join", &DistributedDataParallel::end_join)
      .def("register_comm_hook", [](DistributedDataParallel& self, const nb::callable& hook) {
        self.register_comm_hook([held = share(hook)](const GradBucket& bucket) {
          const nb::object work = (*held)(bucket.index, wrap(bucket.buffer), bucket.divisor);
          return work.is_none() ? Work() : nb::cast<Work>(work);
        });
      });
}

}  // namespace ebb::python
