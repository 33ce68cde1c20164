#include "tensor/hooks.h"

#include "autograd/backward.h"
#include "autograd/tape.h"
#include "core/check.h"
#include "ebb/autograd.h"

namespace ebb::python {
namespace {

/// A Python function as either kind of hook.
class PythonHook {
 public:
  explicit PythonHook(const nb::callable& function)
      : wrapper_(share(nb::module_::import_("functools").attr("partial")(function))),
        watcher_(share(nb::weakref(*wrapper_))) {}

  PyObject* wrapper() const { return wrapper_->ptr(); }

  /// C++ code may outlive the tensor's Python object. The collector then clears the function, but before that
  /// the weak reference, so that it is never called.
  nb::object call(const Tensor& x) const { return (*watcher_)().is_none() ? nb::none() : (*wrapper_)(x); }

 private:
  std::shared_ptr<nb::object> wrapper_;  ///< Not every function can be watched by a weak reference.
  std::shared_ptr<nb::object> watcher_;
};

struct GradientHook : PythonHook {
  using PythonHook::PythonHook;

  Tensor operator()(const Tensor& gradient) const {
    Tensor changed;
    require(convert(call(gradient), changed), "a hook must return a tensor or None");
    return changed;
  }
};

struct AccumulationHook : PythonHook {
  using PythonHook::PythonHook;

  void operator()(const Tensor& leaf) const { call(leaf); }
};

const autograd::Edge* edge_if_any(const Tensor& x) {
  if (!x || !x.impl().history) return nullptr;
  const autograd::Edge& edge = autograd::history_of(x).edge;
  return edge ? &edge : nullptr;
}

autograd::Watchers* watchers_of(const Tensor& x) {
  const autograd::Edge* edge = edge_if_any(x);
  if (!edge) return nullptr;
  const auto found = edge->step->watchers.find(edge->output);
  return found == edge->step->watchers.end() ? nullptr : &found->second;
}

/// Those that only x leads to.
autograd::Watchers* own_watchers(const Tensor& x) {
  const autograd::Edge* edge = edge_if_any(x);
  return edge && edge->step.use_count() == 1 ? watchers_of(x) : nullptr;
}

template <class Hook, class Hooks>
int visit_all(const Hooks& hooks, visitproc visit, void* arg) {
  for (const auto& [key, function] : hooks) {
    if (const Hook* hook = function.template target<Hook>()) Py_VISIT(hook->wrapper());
  }
  return 0;
}

template <class Hook, class Hooks>
void drop_all(Hooks& hooks) {
  Hooks dropped;  // Freeing a function can run any code, so that waits until `hooks` is in order again.
  for (auto next = hooks.begin(); next != hooks.end();) {
    const auto entry = next++;
    if (entry->second.template target<Hook>()) dropped.insert(hooks.extract(entry));
  }
}

/// The Python functions among the gradient's hooks, in the order in which they run.
nb::tuple gradient_hooks(const Tensor& x) {
  nb::list found;
  if (const autograd::Watchers* watchers = watchers_of(x)) {
    for (const auto& [key, function] : watchers->hooks) {
      if (const auto* hook = function.target<GradientHook>()) found.append(nb::handle(hook->wrapper()));
    }
  }
  return nb::tuple(found);
}

nb::object remover(RemoveHook remove) {
  return nb::cpp_function([remove = std::move(remove)] { remove(); });
}

}  // namespace

int visit_hooks(const Tensor& x, visitproc visit, void* arg) {
  const autograd::Watchers* watchers = own_watchers(x);
  if (!watchers) return 0;
  if (const int stop = visit_all<GradientHook>(watchers->hooks, visit, arg)) return stop;
  return visit_all<AccumulationHook>(watchers->after_accumulation, visit, arg);
}

void drop_hooks(const Tensor& x) {
  if (autograd::Watchers* watchers = own_watchers(x)) drop_all<GradientHook>(watchers->hooks);
  if (autograd::Watchers* watchers = own_watchers(x))
    drop_all<AccumulationHook>(watchers->after_accumulation);
}

EBB_BINDINGS(m) {
  m.def("register_hook", [](const Tensor& x, const nb::callable& hook) {
    return remover(register_hook(x, GradientHook(hook)));
  });
  m.def("register_post_accumulate_grad_hook", [](const Tensor& x, const nb::callable& hook) {
    return remover(register_post_accumulate_grad_hook(x, AccumulationHook(hook)));
  });
  m.def("gradient_hooks", &gradient_hooks);
  m.def("has_accumulation_hooks", &autograd::has_accumulation_hooks);
  m.def("deliver_to_leaf", [](const Tensor& x, const Tensor& gradient) {
    require(x.requires_grad() && type_of(gradient) == autograd::gradient_type(x),
            "deliver_to_leaf: the gradient is not one of this tensor");
    autograd::deliver_to_leaf(x, gradient);
  });
}

}  // namespace ebb::python
