// What is known of one overload of a PyTorch op, worked out when it is first called.

#ifndef SPILLWAY_PYTORCH_OPERATOR_H_
#define SPILLWAY_PYTORCH_OPERATOR_H_

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/SmallVector.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ranges>
#include <string>

#include "pytorch/internals.h"
#include "pytorch/traits/traits.h"

namespace spillway::pytorch {

struct Operator {
  // From any thread. The result is never destroyed.
  static const Operator& Of(const c10::OperatorHandle& handle);

  Operator(const c10::OperatorHandle& handle, size_t number);

  // The position of an argument. Every call reads most of this struct, so it is kept small.
  using Position = std::optional<uint16_t>;

  // An argument that can contain tensors, with its Role in the usual call and in the variant.
  struct TensorArgument {
    uint16_t position;
    std::array<uint8_t, 2> roles;
  };

  auto tensor_positions() const {
    return std::views::transform(tensor_arguments, &TensorArgument::position);
  }

  // Its traits are those of PyTorch's own kernel, and torch.library can replace that at any time.
  bool IsOverriddenOn(c10::Device device) const {
    return is_aten && HasPythonKernel(handle, device);
  }
  // For a run that comes later than its call.
  void RefuseIfOverriddenOn(c10::Device device) const;

  c10::OperatorHandle handle;
  uint32_t number;  // Ops count from zero, as they are first seen.
  uint16_t arguments = 0;
  uint16_t returns = 0;
  c10::SmallVector<TensorArgument, 4> tensor_arguments;
  Position device_argument;
  Position layout_argument;
  Position sparse_argument;  // Whether the gradient that it makes is sparse.
  Position generator_argument;
  Position dropout_argument;
  Position async_argument;
  // The type of a tensor that it makes for its caller to fill.
  Position unset_type_argument;
  // The right side of a product that may be with an expert. See experts.h.
  Position weights_argument;
  bool multiplies_groups = false;
  bool is_aten = false;
  bool is_record_stream = false;
  // Tensor.set_, which compares storages and so needs care although it touches no data.
  bool sets_storage = false;
  // It may make a quantized tensor with scales of its own.
  bool works_per_channel = false;
  // That, or a sparse or nested tensor from strided ones.
  bool is_named_for_parts = false;
  bool has_out = false;
  // It can make or resize a tensor.
  bool makes_tensors = false;
  // Its calls can go straight to their kernels. The parts of PyTorch's own composite ops, and of
  // those that delegate, come to the dispatcher one by one.
  bool needs_no_care = false;
  std::string name;  // As in "aten.addmm.default".
  Description description;
  Schema schema;

 private:
  void NoteArgument(uint16_t position);
};

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_OPERATOR_H_
