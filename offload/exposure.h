// Lets code that knows nothing of Spillway use tensors between steps, wherever they happen to be.
//
//   Exposure exposure = *manager.Expose(weights);
//   Decay(exposure.addresses()[3]);
//   exposure.NoteWritten(3);
//   SPILLWAY_RETURN_IF_ERROR(exposure.End());
//
// Nothing is copied, and a plan carries on afterwards unless a write has undone its preparations.

#ifndef SPILLWAY_OFFLOAD_EXPOSURE_H_
#define SPILLWAY_OFFLOAD_EXPOSURE_H_

#include <cstddef>
#include <memory>
#include <span>

#include "absl/status/status.h"

namespace spillway {

namespace offload {
class ExposedTensors;
}  // namespace offload

// While it lasts its tensors cannot be leased, read or written, and no step or op can begin unless
// all of them were at rest.
class Exposure {
 public:
  Exposure(Exposure&& other) noexcept;
  Exposure& operator=(Exposure&& other) noexcept;
  ~Exposure();

  // For each tensor: on the device, in pinned memory, or in a mapping of the swap file. Null for a
  // tensor that is only on the disk, if the device cannot reach a mapping.
  std::span<void* const> addresses() const;
  // A write that is not declared may be lost.
  void NoteWritten(size_t position);
  // What is written to a mapping stays in memory until it is saved, or the exposure ends.
  absl::Status Save();
  // Fails if the disk refuses a write, which is then kept in memory. It has ended in any case.
  absl::Status End();

 private:
  friend class TensorManager;
  explicit Exposure(std::unique_ptr<offload::ExposedTensors> tensors);

  std::unique_ptr<offload::ExposedTensors> tensors_;
};

}  // namespace spillway

#endif  // SPILLWAY_OFFLOAD_EXPOSURE_H_
