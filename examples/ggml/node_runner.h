// Runs one node of a ggml graph on the CPU, at addresses that are known only at that moment.

#ifndef SPILLWAY_EXAMPLES_GGML_NODE_RUNNER_H_
#define SPILLWAY_EXAMPLES_GGML_NODE_RUNNER_H_

#include <ggml-cpp.h>
#include <ggml-cpu.h>

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace spillway_ggml {

// The tensor that owns a view's bytes. ggml never makes a view of a view.
inline const ggml_tensor* OwnerOf(const ggml_tensor* tensor) {
  return tensor->view_src != nullptr ? tensor->view_src : tensor;
}

// A fill's source only gives its shape.
inline bool ReadsSource(const ggml_tensor& node, int source) {
  return node.src[source] != nullptr && node.op != GGML_OP_FILL;
}

class NodeRunner {
 public:
  explicit NodeRunner(int threads);
  NodeRunner(const NodeRunner&) = delete;
  NodeRunner& operator=(const NodeRunner&) = delete;

  // The size of the work buffer that the node needs.
  int64_t WorkBytes(const ggml_tensor& node);

  // `address_of` says where an owner's bytes are now.
  ggml_status Run(const ggml_tensor& node,
                  const std::function<void*(const ggml_tensor* owner)>& address_of, void* work);

  // For a GET_ROWS node whose rows lie back to back already, and only need converting.
  ggml_status RunOnRows(const ggml_tensor& node, void* rows, void* result, void* work);

 private:
  void Copy(const ggml_tensor& node);
  ggml_cplan Plan();
  ggml_status Compute(void* work);

  const int threads_;
  const std::unique_ptr<ggml_threadpool, decltype(&ggml_threadpool_free)> pool_;
  const ggml_context_ptr context_;
  // Its only node is `node_`. Addresses go in these copies, so the caller's graph never changes.
  ggml_cgraph* const graph_;
  ggml_tensor node_{};
  std::array<ggml_tensor, GGML_MAX_SRC> sources_{};
  std::vector<int32_t> row_numbers_;
};

}  // namespace spillway_ggml

#endif  // SPILLWAY_EXAMPLES_GGML_NODE_RUNNER_H_
