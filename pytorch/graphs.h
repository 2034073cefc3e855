// A CUDA graph keeps the addresses that its ops had when it was captured. So it may use only
// ordinary storages, and those are barred for as long as it lasts. What its ops allocate is
// PyTorch's, from the graph's own pool.

#ifndef SPILLWAY_PYTORCH_GRAPHS_H_
#define SPILLWAY_PYTORCH_GRAPHS_H_

#include <c10/core/Device.h>
#include <c10/core/StorageImpl.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "pytorch/call.h"
#include "pytorch/internals.h"

namespace spillway::pytorch {

// What CUDA says of a stream that captures.
struct CaptureState {
  uint64_t id = 0;
  size_t nodes = 0;
};
// Of this thread's current stream, if it captures. Defined only if SPILLWAY_CUDA is.
std::optional<CaptureState> StateOfCudaCapture();

// `cause` says what is wrong with a graph. The message adds how to do without graphs.
[[noreturn]] void RefuseGraph(const std::string& cause);

// Whether this thread's work on the device is being captured, so that no budget may do any.
bool IsCapturingOn(c10::Device device);

// Needs no op lock.
class CapturedGraph {
 public:
  // For the capture that the current stream has just begun.
  static std::shared_ptr<CapturedGraph> Begin();
  // Runs the call if it goes into such a graph. Refuses one that uses a managed tensor.
  static bool RunIfCaptured(const Call& call);

  CapturedGraph() = default;
  CapturedGraph(const CapturedGraph&) = delete;
  CapturedGraph& operator=(const CapturedGraph&) = delete;
  ~CapturedGraph();

  // Just before the capture ends. Returns whether all of its work came from ops, whose tensors are
  // known. A kernel that was launched between them may use any tensor.
  bool End();

 private:
  static bool RunIfOnCapturingStream(const Call& call);
  void Run(const Call& call);
  void Keep(const at::Tensor& tensor);
  // Work since the last count is unseen, unless it was `by_op`.
  void CountNodes(bool by_op);

  // The backward pass is captured on autograd's threads.
  std::mutex mutex_;
  std::unordered_map<const c10::StorageImpl*, WeakStorage> barred_;
  size_t nodes_ = 0;
  bool all_seen_ = true;
};

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_GRAPHS_H_
