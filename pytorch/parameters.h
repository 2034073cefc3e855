// The parameters that a session has met. A gradient that one has when a step begins is being
// accumulated, and may be another tensor in each step, so it counts among the step's inputs.

#ifndef SPILLWAY_PYTORCH_PARAMETERS_H_
#define SPILLWAY_PYTORCH_PARAMETERS_H_

#include <ATen/core/Tensor.h>
#include <c10/core/TensorImpl.h>
#include <c10/core/UndefinedTensorImpl.h>

#include <thread>
#include <unordered_map>
#include <vector>

namespace spillway::pytorch {

class Parameters {
 public:
  // `thread` runs the step that uses it. False if it is known already.
  bool Add(const at::Tensor& parameter, std::thread::id thread) {
    if (!users_.insert_or_assign(parameter.unsafeGetTensorImpl(), thread).second) return false;
    in_order_.emplace_back(parameter.getIntrusivePtr());
    return true;
  }

  // Nothing guards a gradient against the thread that drops it, so other threads' are left alone.
  template <typename Visit>
  void ForEachGradient(std::thread::id thread, const Visit& visit) {
    std::erase_if(in_order_, [&](const Weak& weak) {
      const auto parameter = weak.lock();
      if (!parameter) return users_.erase(weak._unsafe_get_target()) > 0;
      if (users_.at(parameter.get()) != thread || parameter->autograd_meta() == nullptr)
        return false;
      if (const at::Tensor& gradient = parameter->grad(); gradient.defined()) visit(gradient);
      return false;
    });
  }

 private:
  using Weak = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

  std::vector<Weak> in_order_;
  // The weak references keep these addresses from naming other tensors.
  std::unordered_map<const c10::TensorImpl*, std::thread::id> users_;
};

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_PARAMETERS_H_
