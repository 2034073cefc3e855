// A process that runs the model when asked. Each way of running it has its own, so that the
// kernel's figures for memory and writes are its alone, and yet the ways can take turns.

#ifndef SPILLWAY_BENCHMARKS_GGML_WORKER_H_
#define SPILLWAY_BENCHMARKS_GGML_WORKER_H_

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "examples/ggml/llama.h"

namespace spillway_ggml {

inline constexpr LlamaShape kBenchmarkShape = {
    .layers = 14, .width = 1024, .heads = 16, .hidden = 2816, .vocabulary = 10000, .context = 1024};
inline constexpr int kPromptTokens = 256;

// Of the start-up, or of one batch.
struct Measurement {
  double seconds;
  int64_t read_bytes, written_bytes;  // By /proc/self/io.
  int64_t peak_resident_bytes;        // So far, above the process as it started.
  int64_t budget_bytes;
  float logits[kBenchmarkShape.vocabulary];
};

class Worker {
 public:
  // The way is "plain", "planned" or "on-demand". Returns once the model is ready.
  Worker(const std::string& way, const std::string& path);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  // Evaluates `count` tokens after the first `past`.
  void Run(int count, int past);
  // The start-up comes first.
  const std::vector<Measurement>& measurements() const { return measurements_; }

 private:
  void Receive();

  pid_t process_ = 0;
  int socket_ = -1;
  std::vector<Measurement> measurements_;
};

// A worker is this program, started as `PROGRAM --worker WAY PATH`. It calls this.
void Serve(const std::string& way, const std::string& path);

}  // namespace spillway_ggml

#endif  // SPILLWAY_BENCHMARKS_GGML_WORKER_H_
