// ggml alone, with everything in memory and the calls of Executor. It is the baseline for results
// and for speed.

#ifndef SPILLWAY_EXAMPLES_GGML_PLAIN_EXECUTOR_H_
#define SPILLWAY_EXAMPLES_GGML_PLAIN_EXECUTOR_H_

#include <ggml-cpp.h>
#include <ggml-cpu.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace spillway_ggml {

class PlainExecutor {
 public:
  explicit PlainExecutor(int threads);

  // These give the tensors memory, so call them before building any graph.
  void AddFromMemory(ggml_tensor* tensor, const void* data);
  void AddGguf(const std::string& path, const gguf_context* gguf, ggml_context* tensors);
  void AddEmpty(ggml_tensor* tensor);

  void Reserve(ggml_cgraph* graph);
  // One call of ggml_graph_compute, on the whole graph.
  void Compute(ggml_cgraph* graph);
  static void Read(const ggml_tensor* tensor, void* to);

 private:
  const int threads_;
  std::unique_ptr<ggml_threadpool, decltype(&ggml_threadpool_free)> pool_;
  const ggml_gallocr_ptr allocator_;
  std::vector<ggml_backend_buffer_ptr> buffers_;
  std::vector<uint8_t> work_;
};

}  // namespace spillway_ggml

#endif  // SPILLWAY_EXAMPLES_GGML_PLAIN_EXECUTOR_H_
