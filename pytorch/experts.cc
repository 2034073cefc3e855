#include "pytorch/experts.h"

#include <c10/core/GradMode.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "pytorch/block.h"
#include "pytorch/errors.h"
#include "pytorch/interpreter.h"
#include "pytorch/lead.h"
#include "pytorch/open_op.h"
#include "pytorch/twins.h"

namespace spillway::pytorch {
namespace {

// A smaller one is loaded whole as quickly, and a plan can then fetch it ahead.
constexpr int64_t kLeastExpertBytes = 32 << 10;
// If one expert has more tokens, the others are likely to have some too.
constexpr int64_t kMostTokensOfExpert = 4;
constexpr int64_t kPageBytes = 4096;

// In the stack's storage.
struct ExpertBytes {
  int64_t begin;
  int64_t end;
};

// Those of the matrix on the last two axes, whose first element is at `offset`.
ExpertBytes BytesOfMatrix(const at::Tensor& weights, int64_t offset) {
  const int64_t last = offset + ((weights.size(-2) - 1) * weights.stride(-2)) +
                       ((weights.size(-1) - 1) * weights.stride(-1));
  const auto item = static_cast<int64_t>(weights.itemsize());
  return {offset * item, (last + 1) * item};
}

// Empty if that is not known.
std::vector<ExpertBytes> RoutedIn(const Call& call, const at::Tensor& weights) {
  if (weights.dim() == 2 && !call.op().multiplies_groups) {
    const at::Tensor& tokens = call.arguments()[*call.op().weights_argument - 1].toTensor();
    if (tokens.dim() != 2 || tokens.size(0) > kMostTokensOfExpert) return {};
    return {BytesOfMatrix(weights, weights.storage_offset())};
  }
  // The rows of the first operand are sorted by expert, and the third says where each one's end.
  if (!call.op().multiplies_groups || weights.dim() != 3 ||
      call.arguments()[0].toTensor().dim() != 2 || !call.arguments()[2].isTensor()) {
    return {};
  }
  const at::Tensor& ends = call.arguments()[2].toTensor();
  if (!ends.defined() || !ends.is_cpu() || ends.scalar_type() != c10::kInt || ends.dim() != 1 ||
      ends.size(0) != weights.size(0) || Block::MayHaveOne(*StorageOf(ends))) {
    return {};
  }
  std::vector<ExpertBytes> routed;
  const auto end_of = ends.accessor<int32_t, 1>();
  for (int64_t expert = 0; expert < weights.size(0); ++expert) {
    if (end_of[expert] == (expert == 0 ? 0 : end_of[expert - 1])) continue;
    routed.push_back(
        BytesOfMatrix(weights, weights.storage_offset() + (expert * weights.stride(0))));
  }
  return routed;
}

// One that is on the device may only have been fetched by the plan of a step with more tokens.
bool IsWorthReadingInParts(const Session& session, const Block& stack) {
  const spillway_tensor_state state = stack.state();
  if (!state.on_host && !state.on_disk) return false;
  const spillway_counters counters = session.counters();
  return !state.on_device || std::cmp_greater(counters.from_host.bytes + counters.from_disk.bytes,
                                              session.budget_bytes());
}

// `kept` is the part of the stack's storage that the new one stands for.
at::Tensor Load(Session& session, const Block& stack, const at::Tensor& weights,
                const std::vector<ExpertBytes>& routed, ExpertBytes kept) {
  const auto bytes = static_cast<size_t>(kept.end - kept.begin);
  const auto lead = static_cast<int64_t>(stack.lead());
  const OperandList none;
  OpenOp op(session, {.name = "routed experts", .allocates = true}, none);
  void* address = nullptr;
  Check(spillway_eager_allocate(session.eager(), RoomFor(stack.lead() + bytes), &address));
  for (const auto [begin, end] : routed) {
    Check(spillway_tensor_read(stack.tensor(), lead + begin,
                               PastLead(address, lead + begin - kept.begin), end - begin));
  }
  spillway_tensor* tensor = nullptr;
  Check(spillway_eager_keep(session.eager(), address, /*in_place=*/false, &tensor));
  const Storage storage = StorageOver({nullptr, session.device()}, bytes);
  Block::Attach(session.shared_from_this(), storage, Block::Mark(*storage), TensorHandle(tensor),
                PastLead(address, stack.lead()), stack.lead())
      .Seal(session.step()->seals_strictly());
  op.End();
  at::Tensor part = ShapedLike(weights, storage);
  part.unsafeGetTensorImpl()->set_storage_offset(
      weights.storage_offset() - (kept.begin / static_cast<int64_t>(weights.itemsize())));
  return part;
}

}  // namespace

[[gnu::noinline]] std::optional<at::Tensor> LoadOnlyRoutedExperts(Session& session,
                                                                  const Call& call) {
  // An update uses the whole stack anyway.
  if (c10::GradMode::is_enabled() || IsInBackward()) return std::nullopt;
  const at::Tensor& weights = call.Argument(call.op().weights_argument)->toTensor();
  const at::TensorBase& base = weights.is_view() ? weights._base() : weights;
  if (base.dim() != 3 || !session.device().is_cpu() || !CanHaveTwin(weights) ||
      weights.numel() == 0 || !IsParameter(*base.unsafeGetTensorImpl())) {
    return std::nullopt;
  }
  c10::StorageImpl& storage = *StorageOf(weights);
  const Block* const stack = session.OwnBlock(storage);
  if (stack == nullptr || !stack->has_outlived_a_step()) return std::nullopt;
  if (!IsWorthReadingInParts(session, *stack)) return std::nullopt;
  const std::vector<ExpertBytes> routed = RoutedIn(call, weights);
  if (routed.empty()) return std::nullopt;
  const int64_t each = routed.front().end - routed.front().begin;
  const auto whole = static_cast<int64_t>(storage.nbytes());
  // By shapes and not by the routing, so that steps have the same ops and can be planned.
  const int64_t most_routed =
      call.op().multiplies_groups ? call.arguments()[0].toTensor().size(0) : 1;
  if (each < kLeastExpertBytes || each * most_routed >= whole) return std::nullopt;
  const ExpertBytes kept =
      call.op().multiplies_groups
          ? ExpertBytes{0, whole}
          : ExpertBytes{routed.front().begin / kPageBytes * kPageBytes, routed.front().end};
  try {
    return Load(session, *stack, weights, routed, kept);
  } catch (const Failure& failure) {
    // The op itself knows how to make room, and what to say if there is none.
    if (failure.code() != SPILLWAY_RESOURCE_EXHAUSTED) throw;
    return std::nullopt;
  }
}

}  // namespace spillway::pytorch
