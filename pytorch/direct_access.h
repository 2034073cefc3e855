// A few of PyTorch's composite ops read and write host tensors through their addresses, between the
// ops that they are made of: the lengths of packed sequences, for one. While such an op runs, those
// tensors are ordinary ones.

#ifndef SPILLWAY_PYTORCH_DIRECT_ACCESS_H_
#define SPILLWAY_PYTORCH_DIRECT_ACCESS_H_

#include <ATen/core/ivalue.h>

#include <array>
#include <span>
#include <utility>
#include <vector>

#include "pytorch/internals.h"

namespace spillway::pytorch {

class DirectAccess {
 public:
  // Null unless this thread is inside such an op.
  static DirectAccess* OfThisThread() { return innermost; }

  DirectAccess() { innermost = this; }
  DirectAccess(const DirectAccess&) = delete;
  DirectAccess& operator=(const DirectAccess&) = delete;
  ~DirectAccess();

  // For the op's arguments, and the results of each of its parts.
  void AllowToIntegers(std::span<const c10::IValue> values) { Allow(values, /*any_type=*/false); }
  // For what it makes in order to fill it.
  void AllowToAll(std::span<const c10::IValue> values) { Allow(values, /*any_type=*/true); }

 private:
  void Allow(std::span<const c10::IValue> values, bool any_type);

  static inline thread_local DirectAccess* innermost = nullptr;

  DirectAccess* const outer_ = innermost;
  std::vector<Storage> barred_;
};

// Names and overloads.
inline constexpr auto kDirectlyAccessingOps = std::to_array<std::pair<const char*, const char*>>({
    {"aten::tensor_split", "tensor_indices_or_sections"},
    {"aten::ctc_loss", "IntList"},
    {"aten::ctc_loss", "Tensor"},
    {"aten::_pack_padded_sequence_backward", ""},
    {"aten::_pad_packed_sequence", ""},
    {"aten::lstm", "data"},
    {"aten::gru", "data"},
    {"aten::rnn_tanh", "data"},
    {"aten::rnn_relu", "data"},
    {"aten::_sobol_engine_draw", ""},
    {"aten::_sobol_engine_ff_", ""},
    {"aten::_sobol_engine_scramble_", ""},
    {"aten::_sobol_engine_initialize_state_", ""},
});

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_DIRECT_ACCESS_H_
