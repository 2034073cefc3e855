#include "pytorch/open_op.h"

#include <c10/util/SmallVector.h>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "pytorch/errors.h"
#include "pytorch/graphs.h"
#include "pytorch/lead.h"
#include "pytorch/session.h"

namespace spillway::pytorch {
namespace {

Step& StepOf(Session& session) {
  if (session.step() == nullptr) {
    throw Failure(SPILLWAY_FAILED_PRECONDITION, "the offloaded step has ended");
  }
  return *session.step();
}

}  // namespace

OpenOp::OpenOp(Session& session, const Options& options, const OperandList& operands)
    : session_(session), step_(StepOf(session)), operands_(operands), pinning_(options.pinning) {
  if (const std::optional<c10::Stream>& stream = session.stream()) {
    const c10::Stream current = *session.platform().CurrentStream(session.device());
    if (current != *stream) BeginDetour(current, options.name);
    session.platform().PrepareThread(*stream);
  }
  c10::SmallVector<spillway_tensor*, 6> reads;
  c10::SmallVector<spillway_tensor*, 6> writes;
  for (const Operand& operand : operands) {
    spillway_tensor* const tensor = Block::InStep(*operand.storage)->tensor();
    if (operand.read) reads.push_back(tensor);
    if (operand.written) writes.push_back(tensor);
  }
  spillway_eager_op op = {.size = sizeof(op),
                          .name = options.name,
                          .reads = {reads.data(), reads.size()},
                          .writes = {writes.data(), writes.size()},
                          .recomputable = options.repeatable,
                          .allocates = options.allocates};
  if (pinning_ == Pinning::kPin) op.pins = op.reads;
  if (pinning_ == Pinning::kUnpin) op.unpins = op.reads;
  step_.BeginOp(op, given_);
  open_ = true;
  ForEachAddress(operands, given_, [](c10::StorageImpl& storage, void* address) {
    Block& block = *Block::InStep(storage);
    block.Open(PastLead(address, block.lead()));
  });
}

OpenOp::~OpenOp() {
  if (open_) Cancel();
}

[[gnu::cold, gnu::noinline]] void OpenOp::Cancel() {
  spillway_error_destroy(Guard([&] { Close({}, nullptr, /*failed=*/true); }));
}

[[gnu::cold, gnu::noinline]] void OpenOp::BeginDetour(c10::Stream meant, const char* name) {
  if (session_.platform().IsCapturingGraph(meant)) {
    RefuseGraph(std::string(name) + " needs the budget while a CUDA graph is captured");
  }
  detour_.emplace(meant, *session_.stream());
}

// The program takes what PyTorch allocated for the other stream's, and will use it there.
[[gnu::cold, gnu::noinline]] void OpenOp::NoteUsesAfterDetour(const Storages& results) {
  for (c10::StorageImpl* const storage : results) {
    if (storage == nullptr || storage->device() != session_.device()) continue;
    session_.platform().RecordUse(MemoryOf(*storage), detour_->meant());
  }
}

void OpenOp::ServeAllocations(OpMemory::Shortage shortage, Site& site) {
  memory_.emplace(session_.MemoryOptions(shortage, &site.large_allocations));
}

void OpenOp::CheckServed() const {
  if (memory_ && memory_->must_fail()) throw Failure(*memory_->failure());
}

void OpenOp::End(std::span<const c10::IValue> results, Repeat* repeat) {
  Close(results, repeat, /*failed=*/false);
}

[[gnu::cold, gnu::noinline]] void OpenOp::Fail() {
  const std::optional<Failure> refusal = memory_ ? memory_->failure() : std::nullopt;
  Close({}, nullptr, /*failed=*/true);
  if (refusal) throw Failure(*refusal);
}

void OpenOp::Close(std::span<const c10::IValue> results, Repeat* repeat, bool failed) {
  open_ = false;
  Storages returned;
  for (const c10::IValue& value : results) {
    ForEachTensor(value, [&](const at::Tensor& tensor) { returned.push_back(StorageOf(tensor)); });
  }
  Error error(memory_ ? Guard([&] { KeepAllocations(returned, repeat); }) : nullptr);
  memory_.reset();
  for (const Operand& operand : operands_) {
    // An operand that the op has resized has another block, or none.
    Block* const block = session_.OwnBlock(*operand.storage);
    if (block == nullptr) continue;
    if (pinning_ != Pinning::kNone) block->set_pinned(pinning_ == Pinning::kPin && !failed);
    block->Seal(step_.seals_strictly());
  }
  // Cancelling would take the values of what was kept.
  Check(failed && kept_ == 0 ? spillway_eager_cancel_op(session_.eager())
                             : spillway_eager_end_op(session_.eager()));
  Check(error.release());
  if (detour_) NoteUsesAfterDetour(returned);
}

c10::StorageImpl* OpenOp::OwnerOf(const void* address, const Storages& results) const {
  const c10::DeleterFnPtr deleter = session_.platform().deleter();
  const auto owns = [&](c10::StorageImpl* storage) {
    return storage != nullptr && MemoryOf(*storage).cast_context<void>(deleter) == address;
  };
  if (const auto* const result = std::ranges::find_if(results, owns); result != results.end()) {
    return *result;
  }
  for (const Operand& resized : operands_) {
    if (owns(resized.storage.get())) return resized.storage.get();
  }
  return nullptr;
}

void OpenOp::KeepAllocations(const Storages& results, Repeat* repeat) {
  session_.NoteOverflow(memory_->overflow_bytes());
  const auto declared_writes =
      static_cast<size_t>(std::ranges::count(operands_, true, &Operand::written));
  for (void* const address : memory_->Loose()) {
    const size_t place = declared_writes + kept_;
    c10::StorageImpl* const owner = OwnerOf(address, results);
    if (owner == nullptr) {
      memory_->KeepAsStray(address);
    } else {
      TensorHandle tensor = memory_->Keep(address);
      MemoryOf(*owner).release_context();
      Block::Attach(session_.shared_from_this(), Retain(*owner), Block::Mark(*owner),
                    std::move(tensor), address)
          .Seal(step_.seals_strictly());
      if (repeat != nullptr) [[unlikely]] {
        const auto position = std::ranges::find(results, owner) - results.begin();
        repeat->NoteResult(static_cast<size_t>(position), place, owner->nbytes());
      }
    }
    ++kept_;
  }
}

}  // namespace spillway::pytorch
