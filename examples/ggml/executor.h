// Runs ggml graphs on the CPU within a budget, with the same bits as ggml_graph_compute. Build them
// in contexts with `no_alloc`, since Spillway owns all the memory.
//
//   Executor executor({.budget = "2GiB", .swap_directory = "/var/tmp", .threads = 8});
//   executor.AddGguf("model.gguf", gguf, weights);
//   executor.AddEmpty(cache);
//   executor.Reserve(BuildGraph(longest_prompt));
//   executor.Reserve(BuildGraph(one_token));
//   for (const Batch& batch : batches) {
//     executor.Compute(BuildGraph(batch));
//     executor.Read(logits, result);
//   }
//
// Errors are exceptions. Use an executor from one thread at a time.

#ifndef SPILLWAY_EXAMPLES_GGML_EXECUTOR_H_
#define SPILLWAY_EXAMPLES_GGML_EXECUTOR_H_

#include <ggml.h>
#include <gguf.h>
#include <spillway/spillway.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "examples/ggml/node_runner.h"
#include "examples/ggml/step.h"

namespace spillway_ggml {

class Executor {
 public:
  struct Options {
    std::string budget;          // A size, or a percentage of the first reserved graph's peak.
    std::string swap_directory;  // Takes the changed tensors that do not fit.
    int threads = 1;
    bool plan = true;  // Otherwise every step swaps on demand.
  };

  explicit Executor(Options options);
  ~Executor();

  // These add tensors that last from step to step, and that all graphs share. Each needs a name of
  // its own, and must outlive the executor. So must the file or the memory, which is never written.
  void AddFromFile(const ggml_tensor* tensor, const std::string& path, int64_t offset);
  void AddFromMemory(const ggml_tensor* tensor, const void* data);
  // Every tensor of the file, as gguf_init_from_file described them in `tensors`.
  void AddGguf(const std::string& path, const gguf_context* gguf, ggml_context* tensors);
  // For a cache, which ggml_set_rows or ggml_cpy fills. The bytes that they have not written are
  // unspecified, and need not be zero.
  void AddEmpty(const ggml_tensor* tensor);

  // Records a graph at its largest sizes. Its inputs need no data, and it may be freed afterwards.
  void Reserve(ggml_cgraph* graph);
  // Runs a graph on the smallest recording that covers it. A leaf that was not added must have the
  // flag of ggml_set_input, and `data` that points to its value.
  void Compute(ggml_cgraph* graph);
  // Copies the bytes of an added tensor, or of one of the last graph's outputs (ggml_set_output).
  void Read(const ggml_tensor* tensor, void* to);

  // Both are zero before the first Reserve.
  int64_t budget_bytes() const { return budget_bytes_; }
  spillway_counters counters() const;

 private:
  struct Recording;

  // Where a tensor's first value lies, if it has one.
  struct Source {
    std::string path;
    int64_t offset = 0;
    const void* data = nullptr;
  };
  // A tensor as one runtime knows it.
  struct Handle {
    spillway_runtime* runtime = nullptr;
    int32_t number = -1;
    int64_t lead = 0;  // The bytes before ggml's.
  };

  void Add(const ggml_tensor* tensor, spillway_kind kind, Source source);
  spillway_runtime* NewRuntime(const spillway_graph* graph);
  void GiveFirstValues(const Step& step, const Recording& recording);
  Recording& SmallestCovering(const Step& step);
  static void Prepare(const Step& step, Recording& recording);
  static spillway_error* Launch(void* context, const spillway_operands* operands);

  const Options options_;
  NodeRunner runner_;
  int64_t budget_bytes_ = 0;
  PersistentKinds kinds_;
  std::unordered_map<std::string, Source> sources_;         // By name.
  std::unordered_map<const ggml_tensor*, Handle> handles_;  // Of those that a recording has.
  std::vector<std::unique_ptr<Recording>> recordings_;
  // The step that is running, or that ran last.
  std::optional<Step> step_;
  Recording* recording_ = nullptr;
};

}  // namespace spillway_ggml

#endif  // SPILLWAY_EXAMPLES_GGML_EXECUTOR_H_
