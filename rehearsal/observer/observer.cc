// Tells the machine what PyTorch's kernels touch and how long they take, which a launch does not.
//
// Loading this library wraps the CUDA kernel of each aten op. That is below every dispatch key, so
// the op is seen on any thread, with its operands where an offloading layer has put them, before
// the layer records any event after it, and also when the layer runs it again by redispatching. A
// RecordFunction callback would run above the layer, and be wrong on each of those counts.

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/util/Exception.h>
#include <c10/util/SmallVector.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "rehearsal/machine/machine.h"
#include "rehearsal/machine/this_thread.h"
#include "rehearsal/observer/op_model.h"

namespace spillway::rehearsal {
namespace {

// Results up to this size are set, so that `item()` does not give what was in the block before.
// They are zero, but `all` is true: programs ask it whether they may take their usual path, as
// transformers does before it leaves out an attention mask.
constexpr Bytes kLargestScalar = 16;

class InsideOp {
 public:
  explicit InsideOp(ThreadState& thread) : thread_(thread) { ++thread_.op_depth; }
  InsideOp(const InsideOp&) = delete;
  InsideOp& operator=(const InsideOp&) = delete;
  ~InsideOp() { --thread_.op_depth; }

 private:
  ThreadState& thread_;
};

class ObservedKernel final : public c10::OperatorKernel {
 public:
  explicit ObservedKernel(const c10::OperatorHandle& op)
      : kernel_(op.getComputedKernelForDispatchKey(c10::DispatchKey::CUDA)),
        argument_count_(op.schema().arguments().size()),
        result_count_(op.schema().returns().size()),
        scalar_byte_(op.schema().name() == "aten::all" ? 1 : 0),
        model_(op.schema()) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    ThreadState& thread = ThisThread();
    const int64_t launches = thread.launches;
    // The kernel consumes its arguments, and may resize those that it writes.
    const std::span<const c10::IValue> given = std::span(*stack).last(argument_count_);
    const c10::SmallVector<c10::IValue, 12> arguments(given.begin(), given.end());
    {
      const InsideOp inside(thread);
      kernel_.callBoxed(op, keys, stack);
    }
    // Otherwise it has only changed metadata, or made copies, which the machine has seen.
    if (thread.launches != launches) Book(thread, arguments, std::span(*stack).last(result_count_));
  }

 private:
  void Book(const ThreadState& thread, std::span<const c10::IValue> arguments,
            std::span<const c10::IValue> results) const {
    const Entered machine = Enter();
    const OpCall call = model_.Describe(arguments, results, machine->addresses());
    if (!call.gpu.has_value()) return;
    Stream* stream = thread.launch_stream;
    Work work = thread.launch;
    if (stream == nullptr) {
      // With a device's index this reads PyTorch's own state, and makes no CUDA call.
      const auto gpu = static_cast<c10::DeviceIndex>(*call.gpu);
      stream = machine->FindStream(c10::cuda::getCurrentCUDAStream(gpu).stream(), gpu);
      TORCH_CHECK(stream != nullptr, "the current CUDA stream has been destroyed");
      work = machine->Enqueue(*stream);
    }
    // An op inside another shows the outer one's temporaries, but its time is in the outer one's.
    if (thread.op_depth == 0) machine->Occupy(*stream, call.seconds);
    if (!machine->Touch(*stream, work, model_.name().c_str(), call.operands)) return;
    for (const Operand& result : std::span(call.operands).subspan(call.first_result)) {
      if (result.range.bytes > kLargestScalar) continue;
      std::memset(reinterpret_cast<void*>(result.range.begin), scalar_byte_,
                  static_cast<size_t>(result.range.bytes));
    }
  }

  const c10::SafeKernelFunction kernel_;
  const size_t argument_count_;
  const size_t result_count_;
  const int scalar_byte_;
  const OpModel model_;
};

// Views and allocations launch nothing, and are frequent enough for a wrapper's cost to show.
bool NeverLaunches(const c10::FunctionSchema& schema) {
  const auto is_view = [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  };
  return schema.name() == "aten::empty" || schema.name() == "aten::empty_strided" ||
         std::ranges::any_of(schema.returns(), is_view);
}

bool ShouldObserve(const c10::OperatorHandle& op) {
  const std::string& name = op.schema().name();
  if (!name.starts_with("aten::") || NeverLaunches(op.schema())) return false;
  // Of the ops with one kernel for all devices, the first launches by itself, and the others are
  // where every back end's convolutions have the same arguments.
  return op.hasKernelForDispatchKey(c10::DispatchKey::CUDA) || name == "aten::copy_" ||
         name == "aten::convolution" || name == "aten::_convolution";
}

// PyTorch warns of overriding a kernel, which here is the purpose.
class IgnoreWarnings final : public c10::WarningHandler {
 public:
  void process(const c10::Warning& /*warning*/) override {}
};

// The registrations are never undone: ops may run, and faults be printed, until the process ends.
[[maybe_unused]] const auto* const registrations = [] {
  IgnoreWarnings ignore;
  const c10::WarningUtils::WarningHandlerGuard ignoring(&ignore);
  auto* const made = new std::vector<c10::RegistrationHandleRAII>;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    if (!op.has_value() || !ShouldObserve(*op)) continue;
    made->push_back(dispatcher.registerImpl(
        name, c10::DispatchKey::CUDA,
        c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<ObservedKernel>(*op)),
        /*cpp_signature=*/std::nullopt, /*inferred_function_schema=*/nullptr,
        "the rehearsal's observer"));
  }
  return made;
}();

}  // namespace
}  // namespace spillway::rehearsal
