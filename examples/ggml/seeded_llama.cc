#include "examples/ggml/seeded_llama.h"

#include <ggml-cpp.h>

#include <cmath>
#include <fstream>
#include <random>
#include <stdexcept>
#include <vector>

namespace spillway_ggml {
namespace {

ggml_context_ptr DescribeWeights(const LlamaShape& shape, ggml_type type) {
  const size_t count = 9 * shape.layers + 3;
  ggml_context_ptr weights(
      ggml_init({.mem_size = count * ggml_tensor_overhead(), .no_alloc = true}));
  const auto add = [&](const std::string& name, int columns, int rows) {
    ggml_set_name(ggml_new_tensor_2d(weights.get(), rows > 1 ? type : GGML_TYPE_F32, columns, rows),
                  (name + ".weight").c_str());
  };
  add("token_embd", shape.width, shape.vocabulary);
  for (int layer = 0; layer < shape.layers; ++layer) {
    const std::string block = "blk." + std::to_string(layer) + ".";
    add(block + "attn_norm", shape.width, 1);
    for (const char* name : {"attn_q", "attn_k", "attn_v", "attn_output"}) {
      add(block + name, shape.width, shape.width);
    }
    add(block + "ffn_norm", shape.width, 1);
    add(block + "ffn_gate", shape.width, shape.hidden);
    add(block + "ffn_up", shape.width, shape.hidden);
    add(block + "ffn_down", shape.hidden, shape.width);
  }
  add("output_norm", shape.width, 1);
  add("output", shape.width, shape.vocabulary);
  return weights;
}

// Norms are near one, and a matrix keeps the scale of what it multiplies.
void WriteValues(std::ofstream& file, const ggml_tensor& weight, std::minstd_rand& random) {
  const float mean = weight.ne[1] == 1 ? 1 : 0;
  const float spread = std::sqrt(3 / static_cast<float>(weight.ne[0]));
  std::vector<float> values(weight.ne[0]);
  std::vector<char> row(weight.nb[1]);
  for (int64_t i = 0; i < weight.ne[1]; ++i) {
    for (float& value : values) {
      value = mean + spread * (static_cast<float>(random()) * 0x1p-30F - 1);
    }
    ggml_quantize_chunk(weight.type, values.data(), row.data(), 0, 1, weight.ne[0], nullptr);
    file.write(row.data(), std::ssize(row));
  }
}

}  // namespace

void WriteSeededLlama(const std::string& path, const LlamaShape& shape, ggml_type type,
                      uint32_t seed) {
  const gguf_context_ptr gguf(gguf_init_empty());
  gguf_set_val_u32(gguf.get(), "llama.block_count", shape.layers);
  gguf_set_val_u32(gguf.get(), "llama.embedding_length", shape.width);
  gguf_set_val_u32(gguf.get(), "llama.attention.head_count", shape.heads);
  gguf_set_val_u32(gguf.get(), "llama.feed_forward_length", shape.hidden);
  gguf_set_val_u32(gguf.get(), "llama.vocab_size", shape.vocabulary);
  gguf_set_val_u32(gguf.get(), "llama.context_length", shape.context);
  const ggml_context_ptr context = DescribeWeights(shape, type);
  std::vector<const ggml_tensor*> weights;
  for (ggml_tensor* each = ggml_get_first_tensor(context.get()); each != nullptr;
       each = ggml_get_next_tensor(context.get(), each)) {
    gguf_add_tensor(gguf.get(), each);
    weights.push_back(each);
  }

  std::vector<char> header(gguf_get_meta_size(gguf.get()));
  gguf_get_meta_data(gguf.get(), header.data());
  std::ofstream file(path, std::ios::binary);
  file.write(header.data(), std::ssize(header));
  std::minstd_rand random(seed);
  for (const ggml_tensor* weight : weights) {
    WriteValues(file, *weight, random);
    const size_t bytes = ggml_nbytes(weight);
    file << std::string(GGML_PAD(bytes, gguf_get_alignment(gguf.get())) - bytes, '\0');
  }
  file.close();
  if (!file) throw std::runtime_error("cannot write " + path);
}

}  // namespace spillway_ggml
