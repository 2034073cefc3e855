// A Llama-like model with a key-value cache. It is ordinary ggml code, which builds a new graph for
// each batch and knows nothing of Spillway.

#ifndef SPILLWAY_EXAMPLES_GGML_LLAMA_H_
#define SPILLWAY_EXAMPLES_GGML_LLAMA_H_

#include <ggml-cpp.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace spillway_ggml {

struct LlamaShape {
  int layers, width, heads, hidden, vocabulary;
  int context;  // The most tokens that the cache holds.
};

class Llama {
 public:
  // A graph, and the memory that its inputs point to.
  struct Batch {
    ggml_context_ptr context;
    ggml_cgraph* graph;
    ggml_tensor* logits;  // For the token after the batch.
    std::vector<int32_t> tokens, positions;
    std::vector<ggml_fp16_t> mask;
  };

  // Reads only the file's header. Throws if it is not that of WriteSeededLlama's kind of model.
  Llama(std::string path, ggml_type cache_type);

  // Adds the weights and the cache, and reserves a graph for prompts and one for single tokens.
  template <typename Executor>
  void Attach(Executor& executor, int longest_prompt) const {
    executor.AddGguf(path_, gguf_.get(), weights_.get());
    for (ggml_tensor* const cache : caches_) executor.AddEmpty(cache);
    for (const int count : {longest_prompt, 1}) {
      executor.Reserve(Build(std::vector<int32_t>(count), shape_.context - count).graph);
    }
  }

  // The logits that follow these tokens, which come after the first `past` in the cache.
  template <typename Executor>
  std::vector<float> Evaluate(Executor& executor, std::span<const int32_t> tokens, int past) const {
    const Batch batch = Build(tokens, past);
    executor.Compute(batch.graph);
    std::vector<float> logits(shape_.vocabulary);
    executor.Read(batch.logits, logits.data());
    return logits;
  }

  Batch Build(std::span<const int32_t> tokens, int past) const;

  const LlamaShape& shape() const { return shape_; }
  // Each layer's keys and then its values, with a row for each token.
  const std::vector<ggml_tensor*>& caches() const { return caches_; }
  // What each token adds to the cache.
  int64_t CacheBytesPerToken() const;
  // All the weights but the table of embeddings.
  int64_t WeightBytesPerToken() const;

 private:
  ggml_tensor* Weight(const std::string& name, int64_t columns, int64_t rows = 1) const;
  ggml_tensor* Norm(ggml_context* context, ggml_tensor* x, const std::string& name) const;
  ggml_tensor* Attend(ggml_context* context, ggml_tensor* x, int layer, ggml_tensor* positions,
                      ggml_tensor* mask) const;
  ggml_tensor* FeedForward(ggml_context* context, ggml_tensor* x, int layer) const;

  const std::string path_;
  gguf_context_ptr gguf_;
  ggml_context_ptr weights_;
  ggml_context_ptr cache_context_;
  LlamaShape shape_{};
  std::vector<ggml_tensor*> caches_;
};

}  // namespace spillway_ggml

#endif  // SPILLWAY_EXAMPLES_GGML_LLAMA_H_
