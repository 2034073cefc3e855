#include "pytorch/exposures.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "pytorch/errors.h"
#include "pytorch/lead.h"
#include "pytorch/session.h"
#include "pytorch/streams.h"

namespace spillway::pytorch {
namespace {

constexpr const char* kLost =
    "this tensor's value was lost when recomputing it, or a deferred op, failed";
// Writes to the swap file's mappings may take this part of the budget, beside it.
constexpr size_t kUnsavedPartsInBudget = 16;

void DeclareWrite(const Block& block) {
  Check(
      spillway_exposure_note_written(block.exposed_copy().exposure, block.exposed_copy().position));
}

void CheckNotTakenAway(const Block& block) {
  if (!block.WasTakenAway()) return;
  Refuse("two storages have swapped or lazily cloned their memory since the last step");
}

// Returns the block's own exposure, if it has one, which the caller ends.
ExposureHandle SealExposed(Block& block, bool strictly) {
  if (block.exposed_at() != nullptr && block.WasWritten()) DeclareWrite(block);
  block.Seal(strictly);
  return block.TakeOwnExposure();
}

}  // namespace

void Exposures::ExposeAll() {
  std::vector<spillway_tensor*> tensors;
  std::vector<std::pair<Block*, bool>> together;
  const auto blocks = session_.AwakeBlocks();
  for (const auto& [storage, block] : blocks) {
    if (session_.step() == nullptr) block->set_pinned(false);
    if (block->exposed_at() != nullptr || block->pinned()) continue;
    const spillway_tensor_state state = block->state();
    const bool mapped = state.on_disk && !state.on_device && !state.on_host;
    if (!state.has_value || (mapped && !session_.device().is_cpu())) {
      block->SealFor(state.has_value ? kHasNoAddress : kLost);
      if (state.at_rest || !state.has_value) block->Rest(nullptr);
    } else if (state.at_rest) {
      ExposeAlone(*block, mapped);
    } else {
      tensors.push_back(block->tensor());
      together.emplace_back(block, mapped);
    }
  }
  std::vector<void*> addresses(tensors.size());
  spillway_exposure* exposure = nullptr;
  Check(spillway_eager_expose(session_.eager(), session_.runtime_stream(), tensors.data(),
                              tensors.size(), addresses.data(), &exposure));
  shared_.reset(exposure);
  for (size_t position = 0; position < together.size(); ++position) {
    const auto [block, mapped] = together[position];
    if (addresses[position] != nullptr)
      block->Expose({PastLead(addresses[position], block->lead()), exposure, position, mapped});
  }
}

void Exposures::ExposeAlone(Block& block, bool mapped) {
  spillway_tensor* const tensor = block.tensor();
  void* address = nullptr;
  spillway_exposure* exposure = nullptr;
  Check(spillway_eager_expose(session_.eager(), session_.runtime_stream(), &tensor, 1, &address,
                              &exposure));
  block.Expose({PastLead(address, block.lead()), exposure, 0, mapped});
  block.Rest(ExposureHandle(exposure));
}

void Exposures::SealAll(bool strictly) {
  const auto blocks = session_.AwakeBlocks();
  for (const auto& [storage, block] : blocks) CheckNotTakenAway(*block);
  JoinStreams();
  unsaved_.clear();
  unsaved_bytes_ = 0;
  Error failed;
  const auto end = [&](ExposureHandle exposure) {
    Error error(spillway_exposure_end(exposure.release()));
    if (!failed) failed = std::move(error);
  };
  for (const auto& [storage, block] : blocks) {
    if (ExposureHandle own = SealExposed(*block, strictly)) end(std::move(own));
  }
  end(std::move(shared_));
  session_.EndOrphanedExposures();
  Check(failed.release());
}

[[gnu::cold, gnu::noinline]] void Exposures::Seal(Block& block, bool strictly) {
  CheckNotTakenAway(block);
  JoinStreams();
  block.Wake();
  Check(spillway_exposure_end(SealExposed(block, strictly).release()));
}

void Exposures::NoteStream(c10::Stream stream) {
  if (stream != session_.stream() && std::ranges::count(other_streams_, stream) == 0) {
    other_streams_.push_back(stream);
  }
}

// An exposure ends with the work of the stream that it began on.
void Exposures::JoinStreams() {
  if (!session_.stream()) return;
  NoteStream(*session_.platform().CurrentStream(session_.device()));
  for (const c10::Stream other : std::exchange(other_streams_, {})) {
    OrderAfter(*session_.stream(), other);
  }
}

void Exposures::NoteWrite(c10::StorageImpl& storage, Block& block) {
  block.NoteWritten();
  const auto is_it = [&](const WeakStorage& each) { return Names(each, storage); };
  if (!block.exposed_copy().mapped || std::ranges::any_of(unsaved_, is_it)) return;
  if (unsaved_bytes_ > session_.budget_bytes() / kUnsavedPartsInBudget) SaveWrites();
  unsaved_.emplace_back(Retain(storage));
  unsaved_bytes_ += storage.nbytes();
}

// The blocks still count as written, since an address that was given out may be used again.
void Exposures::SaveWrites() {
  unsaved_bytes_ = 0;
  for (const WeakStorage& weak : std::exchange(unsaved_, {})) {
    const Storage storage = weak.lock();
    const Block* const block = storage ? Block::Of(*storage) : nullptr;
    if (block == nullptr || block->exposed_at() == nullptr) continue;
    DeclareWrite(*block);
    Check(spillway_exposure_save(block->exposed_copy().exposure));
  }
}

void ReadSealed(const Block& block, void* to, size_t bytes) {
  const Session& session = Session::Of(block);
  std::vector<std::byte> buffer(bytes);
  Check(spillway_tensor_read(block.tensor(), static_cast<int64_t>(block.lead()), buffer.data(),
                             std::ssize(buffer)));
  session.platform().Copy(session.device(), to, buffer.data(), bytes);
}

void WriteSealed(const Block& block, const void* from, size_t bytes) {
  const Session& session = Session::Of(block);
  std::vector<std::byte> buffer(bytes);
  session.platform().Copy(session.device(), buffer.data(), from, bytes);
  Check(spillway_tensor_write(block.tensor(), static_cast<int64_t>(block.lead()), buffer.data(),
                              std::ssize(buffer)));
}

}  // namespace spillway::pytorch
