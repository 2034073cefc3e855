#include "pytorch/backlog.h"

#include <c10/core/StreamGuard.h>
#include <c10/util/ScopeExit.h>
#include <spillway/eager.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <iterator>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "pytorch/bars.h"
#include "pytorch/block.h"
#include "pytorch/bystanders.h"
#include "pytorch/errors.h"
#include "pytorch/pieces.h"
#include "pytorch/session.h"
#include "pytorch/streams.h"
#include "pytorch/twins.h"

namespace spillway::pytorch {
namespace {

// Each takes about 2 KB of the host's memory.
constexpr size_t kMostDeferredOps = 50'000;
// A disk that stays full must not keep all later ops from running.
constexpr int32_t kMostFailures = 3;

// The runtime has one code for the device and the disk, so only its words tell.
bool LacksRoomOnDevice(const Failure& failure) {
  return std::string_view(failure.what()).find("out of device memory") != std::string_view::npos;
}

size_t PositionsOfPiece(const Call& piece) {
  const auto list = std::ranges::find_if(piece.arguments(), &c10::IValue::isTensorList);
  return list->toListRef().size();
}

}  // namespace

int32_t Backlog::AddShadow(c10::StorageImpl& original, bool promised) {
  shadows_.push_back({.storage = StorageOver({nullptr, session_.device()}, original.nbytes()),
                      .original = WeakStorage(Retain(original)),
                      .promised = promised});
  return numbers_[&original] = static_cast<int32_t>(shadows_.size() - 1);
}

void Backlog::Promise(c10::StorageImpl& storage, c10::Allocator* own_allocator) {
  Block::Attach(session_.shared_from_this(), Retain(storage), own_allocator, nullptr, nullptr)
      .Seal(session_.step()->seals_strictly());
}

// Its memory stays where it is, but belongs to the shadow for a while.
bool Backlog::AdmitSmallUpdate(c10::StorageImpl& storage) {
  if (storage.device() != session_.device() || session_.IsLarge(storage) ||
      !session_.deferral().CanTakeSmallMemory(storage)) {
    return false;
  }
  // As in Adopt.
  c10::Allocator* const own_allocator = Block::Mark(storage);
  WaitForBystanders();
  if (IsBarred(storage)) {
    storage.set_allocator(own_allocator);
    return false;
  }
  const int32_t number = AddShadow(storage, /*promised=*/true);
  HandOver(session_, storage, *shadows_[number].storage);
  Promise(storage, own_allocator);
  return true;
}

bool Backlog::Admit(const at::Tensor& operand, uint8_t role) {
  c10::StorageImpl& storage = *StorageOf(operand);
  if ((role & kUnread) != 0 || numbers_.contains(&storage)) return true;
  if (const Block* const block = session_.OwnBlock(storage)) {
    if (!block->state().has_value) return false;
    const int32_t number = AddShadow(storage, /*promised=*/false);
    HandOver(session_, storage, *shadows_[number].storage);
    return true;
  }
  if (Block::MayHaveOne(storage)) return false;
  if ((role & kWritten) != 0) return AdmitSmallUpdate(storage);
  const bool is_small_on_host = operand.is_cpu() && storage.nbytes() < session_.smallest_bytes();
  if (operand.device() != session_.device() && !is_small_on_host) return false;
  copied_bytes_ += BytesOfView(operand);
  return copied_bytes_ <= session_.outside_allowance_bytes();
}

void Backlog::Append(const Call& call, std::span<const c10::IValue> models, const Terms& terms) {
  DeferredOp op = {.op = &call.op(),
                   .route = call.route(),
                   .terms = terms,
                   .arguments = {call.arguments().begin(), call.arguments().end()}};
  for (const size_t position : call.op().tensor_positions()) {
    const uint8_t role = call.traits().roles[position];
    op.arguments[position] = WithTensorsReplaced(op.arguments[position], [&](const auto& operand) {
      const auto found = numbers_.find(StorageOf(operand));
      if ((role & kUnread) != 0) return TwinWithCopy(operand, role);
      if (found == numbers_.end()) return TwinWithCopyOfView(operand);
      ((role & kWritten) != 0 ? op.writes : op.reads).push_back(found->second);
      return ShapedLike(operand, shadows_[found->second].storage);
    });
  }
  const auto promise_like = [&](const at::Tensor& model) {
    auto storage = c10::make_intrusive<c10::StorageImpl>(
        c10::StorageImpl::use_byte_size_t(), static_cast<int64_t>(StorageOf(model)->nbytes()),
        c10::DataPtr(nullptr, session_.device()), &session_.platform().installed(),
        /*resizable=*/true);
    Promise(*storage, Block::Mark(*storage));
    Shadow& shadow = shadows_[op.writes.emplace_back(AddShadow(*storage, /*promised=*/true))];
    shadow.has_value = false;
    op.results.push_back(ShapedLike(model, shadow.storage));
    return ShapedLike(model, std::move(storage));
  };
  c10::SmallVector<c10::IValue, 4> results;
  for (const c10::IValue& model : models)
    results.push_back(WithTensorsReplaced(model, promise_like));
  if (!call.op().makes_tensors && call.op().returns == 1) results.push_back(call.arguments()[0]);
  for (const auto* const numbers : {&op.reads, &op.writes}) {
    for (const int32_t number : *numbers) ++shadows_[number].uses;
  }
  ops_.push_back(std::move(op));
  session_.NoteDeferredOp();
  call.SetResults(results);
}

bool Backlog::Add(const Call& call, const Outcome& outcome, const Terms& terms) {
  if (ops_.size() >= kMostDeferredOps || !order_.empty()) CatchUp();
  // Its inputs are the gradients that there are now, and those must be no promises.
  session_.step()->Begin();
  bool admitted = true;
  call.ForEachOperand([&](const at::Tensor& operand, uint8_t role) {
    admitted = admitted && Admit(operand, role);
  });
  if (!admitted) return false;
  for (const size_t position : outcome.advances_versions) {
    ForEachTensor(call.arguments()[position], [](const at::Tensor& operand) {
      if (!operand.is_inference()) operand.unsafeGetTensorImpl()->bump_version();
    });
  }
  if (!call.traits().has(kByPosition) || outcome.models.size() > 1) {
    Append(call, outcome.models, terms);
    return true;
  }
  // Each position moves by itself.
  size_t first = 0;
  RunInPieces(call, /*most_bytes=*/0, [&](const Call& piece) {
    c10::Stack models;
    if (!outcome.models.empty()) {
      c10::List<at::Tensor> own;
      const size_t count = PositionsOfPiece(piece);
      for (const c10::IValue& model : outcome.models[0].toListRef().slice(first, count)) {
        own.push_back(model.toTensor());
      }
      models.emplace_back(std::move(own));
      first += count;
    }
    Append(piece, models, terms);
  });
  return true;
}

std::vector<DeferredOp*> Backlog::InBestOrder() {
  std::vector<spillway_deferred_op> described;
  described.reserve(ops_.size());
  for (const DeferredOp& op : ops_) {
    described.push_back(
        {op.reads.data(), op.reads.size(), op.writes.data(), op.writes.size(), op.terms.movable});
  }
  std::vector<int32_t> order(ops_.size());
  Check(spillway_order_deferred_ops(described.data(), described.size(), shadows_.size(),
                                    order.data()));
  std::vector<DeferredOp*> ordered;
  ordered.reserve(order.size());
  for (const int32_t position : order) ordered.push_back(&ops_[position]);
  return ordered;
}

bool Backlog::IsNeededAfter(std::span<DeferredOp* const> chain,
                            const c10::StorageImpl& storage) const {
  const Shadow* shadow = nullptr;
  int32_t uses = 0;
  for (const DeferredOp* const op : chain) {
    for (const auto* const numbers : {&op->reads, &op->writes}) {
      for (const int32_t number : *numbers) {
        if (shadows_[number].storage.get() != &storage) continue;
        shadow = &shadows_[number];
        ++uses;
      }
    }
  }
  return shadow != nullptr && (shadow->uses > uses || !shadow->original.expired());
}

bool Backlog::TakeUpInSlices(std::span<DeferredOp* const> chain) {
  Tasks slices = InSlices(session_, chain,
                          [&](const c10::StorageImpl& each) { return IsNeededAfter(chain, each); });
  if (slices.empty()) return false;
  session_.NoteSlicedOps(static_cast<int64_t>(chain.size()));
  tasks_.insert(tasks_.begin(), std::make_move_iterator(slices.begin()),
                std::make_move_iterator(slices.end()));
  return true;
}

void Backlog::RunAlone(std::span<DeferredOp* const, 1> alone) {
  DeferredOp& op = *alone.front();
  try {
    op.Run(session_);
  } catch (const Failure& failure) {
    if (!op.terms.rows || !LacksRoomOnDevice(failure)) throw;
    // Its kernel takes workspace.
    op.terms.bytes = session_.budget_bytes();
    TakeUpInSlices(alone);
  }
}

void Backlog::TakeUpNext() {
  std::span<DeferredOp* const> taken = due_.first(LengthOfChain(due_));
  if (taken.empty() || !TakeUpInSlices(taken)) {
    taken = due_.first(1);
    tasks_.emplace_back([this, alone = taken.first<1>()] { RunAlone(alone); });
  }
  for (DeferredOp* const op : taken) tasks_.emplace_back([this, op] { Retire(*op); });
  due_ = due_.subspan(taken.size());
}

void Backlog::RunDue() {
  const c10::OptionalStreamGuard on_stream(session_.stream());
  if (order_.empty()) due_ = order_ = InBestOrder();
  while (!tasks_.empty() || !due_.empty()) {
    if (tasks_.empty()) TakeUpNext();
    // It may put others in its place.
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    try {
      task();
    } catch (const Failure&) {
      tasks_.push_front(std::move(task));
      throw;
    }
    failures_ = 0;
  }
}

void Backlog::Retire(DeferredOp& op) {
  op.arguments.clear();
  op.results.clear();
  for (const int32_t number : op.writes) shadows_[number].has_value = true;
  for (const auto* const numbers : {&op.reads, &op.writes}) {
    for (const int32_t number : *numbers) {
      if (--shadows_[number].uses == 0) Release(shadows_[number]);
    }
  }
}

void Backlog::Release(Shadow& shadow) {
  const Storage storage = std::move(shadow.storage);
  const Storage original = storage && shadow.promised ? shadow.original.lock() : Storage();
  if (!original) return;
  if (shadow.has_value) {
    HandOver(session_, *storage, *original);
    return;
  }
  spillway_tensor* lost = nullptr;
  Check(spillway_tensor_create(session_.eager(), "the result of an op that never ran",
                               RoomFor(original->nbytes()), &lost));
  Block::InStep(*original)->Fulfil(TensorHandle(lost));
}

void Backlog::Clear() {
  tasks_.clear();
  due_ = {};
  order_.clear();
  ops_.clear();
  for (Shadow& shadow : shadows_) Release(shadow);
  shadows_.clear();
  numbers_.clear();
  copied_bytes_ = 0;
  failures_ = 0;
}

void Backlog::CatchUp() {
  if (catching_up_) return;
  copied_bytes_ = 0;
  if (empty()) return;
  catching_up_ = true;
  const auto done = c10::make_scope_exit([this] { catching_up_ = false; });
  try {
    RunDue();
  } catch (const Failure& failure) {
    const bool lasts = failure.code() == SPILLWAY_INTERNAL || LacksRoomOnDevice(failure);
    if (lasts || ++failures_ == kMostFailures) Clear();
    throw;
  } catch (const std::exception&) {
    Clear();
    throw;
  }
  Clear();
  const std::optional<c10::Stream> current = session_.platform().CurrentStream(session_.device());
  if (current != session_.stream() && !session_.platform().IsCapturingGraph(*current)) {
    OrderAfter(*current, *session_.stream());
  }
}

}  // namespace spillway::pytorch
