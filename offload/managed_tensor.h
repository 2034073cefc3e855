// A tensor whose place is left to a TensorManager, and the lease under which it is used.

#ifndef SPILLWAY_OFFLOAD_MANAGED_TENSOR_H_
#define SPILLWAY_OFFLOAD_MANAGED_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/bytes.h"
#include "memory/device.h"
#include "memory/store/store.h"

namespace spillway {

namespace offload {
struct Handle;
struct LeaseState;
}  // namespace offload

// Which copies of a tensor have its latest value.
struct CurrentCopies {
  bool device = false;
  bool host = false;
  bool disk = false;

  friend bool operator==(CurrentCopies, CurrentCopies) = default;
};

struct TensorState {
  bool has_value = false;
  CurrentCopies current;  // None, if a plan has dropped the value.
  // It lies only in a store that it need never leave, and no recorded step uses it.
  bool at_rest = false;
};

// A shared handle to a storage. Dropping the last one frees the storage, after the work that uses
// it, and never blocks. It may outlive its manager, but not the device. Thread-safe.
class ManagedTensor {
 public:
  ManagedTensor() = default;

  explicit operator bool() const { return handle_ != nullptr; }
  friend bool operator==(const ManagedTensor&, const ManagedTensor&) = default;

  // As in notices. These two need a tensor; the rest fail for an empty handle.
  int64_t id() const;
  Bytes bytes() const;
  absl::StatusOr<CurrentCopies> current() const;
  absl::StatusOr<TensorState> state() const;

  // Copy from or to wherever the value is, and bring nothing to the device. Until a tensor has been
  // written throughout, the rest of its bytes are unspecified.
  absl::Status Read(std::span<std::byte> to, Bytes offset = 0) const;
  absl::Status Write(std::span<const std::byte> from, Bytes offset = 0) const;
  // The same without waiting, unless the tensor is on the disk. The host memory is in use until
  // the fence completes.
  absl::StatusOr<Fence> ReadAsync(std::span<std::byte> to, Bytes offset = 0) const;
  absl::StatusOr<Fence> WriteAsync(std::span<const std::byte> from, Bytes offset = 0) const;
  // Gives it the value that lies in a file, such as a checkpoint, and reads nothing yet. Until an
  // op changes it, it is loaded from there and takes no room in a store. The file is never written,
  // and loading fails with DataLoss once it has changed. If the part is shorter than the tensor,
  // the other bytes are unspecified and an exposure must not touch them. Needs a swap file.
  absl::Status UseFile(const FilePart& part) const;
  // From a tensor of the same size, of any manager on a device of the same back end. It goes from
  // device to device, and does not wait.
  absl::Status CopyFrom(const ManagedTensor& source) const;

  // Hints, which do nothing while a plan decides. Prefetch starts to bring the value to the
  // device, and Evict sends it to a store unless it is leased.
  absl::Status Prefetch() const;
  absl::Status Evict() const;

 private:
  friend struct offload::Handle;

  std::shared_ptr<offload::Handle> handle_;
};

// Tensors that lie back to back on the device. See ContiguousGroup in proto/graph.h.
struct TensorGroup {
  std::vector<ManagedTensor> tensors;
  std::vector<Bytes> padded_bytes;
};

// Keeps tensors at fixed addresses. End it once the work that uses them is enqueued, and before
// its stream is destroyed.
class Lease {
 public:
  Lease(Lease&& other) noexcept;
  Lease& operator=(Lease&& other) noexcept;
  ~Lease();

  // In the order of the request's lists.
  std::span<void* const> reads() const;
  std::span<void* const> writes() const;

  void End();

 private:
  friend class TensorManager;
  explicit Lease(std::unique_ptr<offload::LeaseState> state);

  std::unique_ptr<offload::LeaseState> state_;
};

}  // namespace spillway

#endif  // SPILLWAY_OFFLOAD_MANAGED_TENSOR_H_
