// What an Exposure owns. Each tensor is booked as if a lease were writing it, but gets a new
// version only if it really was written.

#ifndef SPILLWAY_OFFLOAD_MANAGED_EXPOSED_TENSORS_H_
#define SPILLWAY_OFFLOAD_MANAGED_EXPOSED_TENSORS_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "memory/device.h"
#include "memory/store/store.h"
#include "offload/engine/engine.h"
#include "offload/managed_tensor.h"
#include "offload/table/entry.h"
#include "offload/table/grants.h"

namespace spillway::offload {

// Takes the engine's lock itself.
class ExposedTensors {
 public:
  static absl::StatusOr<std::unique_ptr<ExposedTensors>> Create(
      const std::shared_ptr<Engine>& engine, std::span<const ManagedTensor> tensors,
      Stream* stream);
  ExposedTensors(const ExposedTensors&) = delete;
  ExposedTensors& operator=(const ExposedTensors&) = delete;
  ~ExposedTensors() { End().IgnoreError(); }

  std::span<void* const> addresses() const { return addresses_; }
  void NoteWritten(size_t position) { copies_[position].written = true; }
  absl::Status Save();
  absl::Status End();

 private:
  struct ExposedCopy {
    ManagedTensor tensor;
    Grant grant;
    std::unique_ptr<SlotMapping> mapping;
    bool delays_steps = true;
    bool written = false;
  };

  explicit ExposedTensors(std::shared_ptr<Engine> engine) : engine_(std::move(engine)) {}

  absl::Status Add(const ManagedTensor& tensor, Fences& waits);
  // Waits for it if a mapping is in use. These two need the lock.
  absl::StatusOr<std::optional<Fence>> FinishWork();
  absl::Status SaveWrites();

  const std::shared_ptr<Engine> engine_;
  std::optional<StreamRef> stream_;
  std::vector<ExposedCopy> copies_;
  std::vector<void*> addresses_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_MANAGED_EXPOSED_TENSORS_H_
