// What one call of an op touches, and how long it takes on the rehearsed card.
//
// The time follows the rule by which spillway.torch.capture models an op: the slower of its matrix
// arithmetic and of its traffic, which is each operand read or written once.

#ifndef SPILLWAY_REHEARSAL_OBSERVER_OP_MODEL_H_
#define SPILLWAY_REHEARSAL_OBSERVER_OP_MODEL_H_

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rehearsal/machine/address_space.h"
#include "rehearsal/machine/machine.h"

namespace spillway::rehearsal {

struct OpCall {
  // That of its first operand on a GPU.
  std::optional<int> gpu;
  // From the first to the last byte of each CUDA tensor. The results are last.
  std::vector<Operand> operands;
  size_t first_result = 0;
  double seconds = 0;
};

class OpModel {
 public:
  explicit OpModel(const c10::FunctionSchema& schema);

  const std::string& name() const { return name_; }

  // For a call that has returned. An operand in pinned memory crosses the link.
  OpCall Describe(std::span<const c10::IValue> arguments, std::span<const c10::IValue> results,
                  const AddressSpace& addresses) const;

 private:
  enum class Use : uint8_t { kRead, kUpdated, kOverwritten };
  enum class Arithmetic : uint8_t {
    kNone,
    kProduct,
    kConvolution,
    kConvolutionBackward,
    kAttention,
    kAttentionBackward,
  };

  double MultiplyAdds(std::span<const c10::IValue> arguments,
                      std::span<const c10::IValue> results) const;
  // The position of the argument with this name, which the op must have.
  size_t Find(const char* argument) const;

  std::string name_;
  std::vector<std::string> argument_names_;
  std::vector<Use> uses_;
  // Whether each result is a new tensor, as opposed to an argument.
  std::vector<bool> is_new_;
  Arithmetic arithmetic_ = Arithmetic::kNone;
  // A product's left factor. The right one follows it.
  size_t left_factor_ = 0;
  // Whether it reads no more of its first operand than it returns.
  bool gathers_ = false;
};

}  // namespace spillway::rehearsal

#endif  // SPILLWAY_REHEARSAL_OBSERVER_OP_MODEL_H_
