#include "examples/ggml/llama.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <utility>

namespace spillway_ggml {
namespace {

constexpr size_t kTensorsPerLayer = 48;  // More than Attend and FeedForward make.

std::string InLayer(int layer, const std::string& name) {
  return "blk." + std::to_string(layer) + "." + name;
}

ggml_tensor* AsInput(ggml_tensor* tensor, const char* name, void* data) {
  ggml_set_input(tensor);
  tensor->data = data;
  return ggml_set_name(tensor, name);
}

}  // namespace

Llama::Llama(std::string path, ggml_type cache_type) : path_(std::move(path)) {
  ggml_context* weights = nullptr;
  gguf_.reset(gguf_init_from_file(path_.c_str(), {.no_alloc = true, .ctx = &weights}));
  if (gguf_ == nullptr) throw std::runtime_error("cannot read " + path_ + " as a GGUF file");
  weights_.reset(weights);

  const auto count = [&](const std::string& key) {
    const int64_t id = gguf_find_key(gguf_.get(), key.c_str());
    const bool found = id >= 0 && gguf_get_kv_type(gguf_.get(), id) == GGUF_TYPE_UINT32;
    const int value = found ? static_cast<int>(gguf_get_val_u32(gguf_.get(), id)) : 0;
    if (value <= 0) throw std::runtime_error(path_ + " has no count for " + key);
    return value;
  };
  shape_ = {.layers = count("llama.block_count"),
            .width = count("llama.embedding_length"),
            .heads = count("llama.attention.head_count"),
            .hidden = count("llama.feed_forward_length"),
            .vocabulary = count("llama.vocab_size"),
            .context = count("llama.context_length")};
  if (shape_.width % shape_.heads != 0 || shape_.width / shape_.heads % 2 != 0) {
    throw std::runtime_error(path_ + " has a width that does not split into heads of even size");
  }
  Weight(InLayer(shape_.layers - 1, "attn_norm"), shape_.width);  // It has so many layers.

  cache_context_.reset(
      ggml_init({.mem_size = ggml_tensor_overhead() * 2 * shape_.layers, .no_alloc = true}));
  for (int layer = 0; layer < shape_.layers; ++layer) {
    for (const char* name : {"cache_k", "cache_v"}) {
      ggml_tensor* const cache =
          ggml_new_tensor_2d(cache_context_.get(), cache_type, shape_.width, shape_.context);
      caches_.push_back(ggml_set_name(cache, InLayer(layer, name).c_str()));
    }
  }
}

Llama::Batch Llama::Build(std::span<const int32_t> tokens, int past) const {
  const int64_t count = std::ssize(tokens);
  const int64_t filled = past + count;
  if (count == 0 || past < 0 || filled > shape_.context) {
    throw std::invalid_argument("cannot put " + std::to_string(count) + " tokens after " +
                                std::to_string(past) + " in a context of " +
                                std::to_string(shape_.context));
  }
  const size_t size = kTensorsPerLayer * (shape_.layers + 1);
  const size_t bytes = size * ggml_tensor_overhead() + ggml_graph_overhead_custom(size, false);
  Batch batch{ggml_context_ptr(ggml_init({.mem_size = bytes, .no_alloc = true}))};
  ggml_context* const context = batch.context.get();

  batch.tokens.assign(tokens.begin(), tokens.end());
  batch.positions.resize(count);
  std::iota(batch.positions.begin(), batch.positions.end(), past);
  batch.mask.assign(filled * count, ggml_fp32_to_fp16(-INFINITY));
  for (int64_t i = 0; i < count; ++i) {
    std::fill_n(&batch.mask[i * filled], past + i + 1, ggml_fp32_to_fp16(0));
  }
  ggml_tensor* const ids =
      AsInput(ggml_new_tensor_1d(context, GGML_TYPE_I32, count), "tokens", batch.tokens.data());
  ggml_tensor* const positions = AsInput(ggml_new_tensor_1d(context, GGML_TYPE_I32, count),
                                         "positions", batch.positions.data());
  ggml_tensor* const mask =
      AsInput(ggml_new_tensor_2d(context, GGML_TYPE_F16, filled, count), "mask", batch.mask.data());

  ggml_tensor* x =
      ggml_get_rows(context, Weight("token_embd", shape_.width, shape_.vocabulary), ids);
  for (int layer = 0; layer < shape_.layers; ++layer) {
    x = ggml_add(context, x, Attend(context, x, layer, positions, mask));
    x = ggml_add(context, x, FeedForward(context, x, layer));
  }
  ggml_tensor* const last = ggml_view_1d(context, x, shape_.width, (count - 1) * x->nb[1]);
  batch.logits = ggml_mul_mat(context, Weight("output", shape_.width, shape_.vocabulary),
                              Norm(context, last, "output_norm"));
  ggml_set_output(ggml_set_name(batch.logits, "logits"));
  batch.graph = ggml_new_graph_custom(context, size, false);
  ggml_build_forward_expand(batch.graph, batch.logits);
  return batch;
}

ggml_tensor* Llama::Weight(const std::string& name, int64_t columns, int64_t rows) const {
  ggml_tensor* const weight = ggml_get_tensor(weights_.get(), (name + ".weight").c_str());
  if (weight == nullptr || !ggml_is_matrix(weight) || weight->ne[0] != columns ||
      weight->ne[1] != rows) {
    throw std::runtime_error(path_ + " has no " + name + ".weight of " + std::to_string(rows) +
                             " by " + std::to_string(columns));
  }
  return weight;
}

ggml_tensor* Llama::Norm(ggml_context* context, ggml_tensor* x, const std::string& name) const {
  return ggml_mul(context, ggml_rms_norm(context, x, 1e-5F), Weight(name, shape_.width));
}

ggml_tensor* Llama::Attend(ggml_context* context, ggml_tensor* x, int layer, ggml_tensor* positions,
                           ggml_tensor* mask) const {
  const int width = shape_.width;
  const int head = width / shape_.heads;
  const int64_t count = x->ne[1];
  const auto project = [&](const char* name, ggml_tensor* from) {
    return ggml_mul_mat(context, Weight(InLayer(layer, name), width, width), from);
  };
  const auto rotate = [&](ggml_tensor* rows) {
    ggml_tensor* const heads = ggml_reshape_3d(context, rows, head, shape_.heads, count);
    return ggml_rope_inplace(context, heads, positions, head, GGML_ROPE_TYPE_NORMAL);
  };
  // Gives the filled rows alone, by head, since the others are unspecified.
  const auto remember = [&](ggml_tensor* cache, ggml_tensor* rows) {
    cache = ggml_set_rows(context, cache, ggml_reshape_2d(context, rows, width, count), positions);
    return ggml_view_3d(context, cache, head, mask->ne[0], shape_.heads, cache->nb[1],
                        ggml_row_size(cache->type, head), 0);
  };

  x = Norm(context, x, InLayer(layer, "attn_norm"));
  ggml_tensor* const queries = ggml_permute(context, rotate(project("attn_q", x)), 0, 2, 1, 3);
  ggml_tensor* const keys = remember(caches_[2 * layer], rotate(project("attn_k", x)));
  ggml_tensor* const values = remember(caches_[2 * layer + 1], project("attn_v", x));
  const float scale = 1 / std::sqrt(static_cast<float>(head));
  x = ggml_flash_attn_ext(context, queries, keys, values, mask, scale, 0, 0);
  return project("attn_output", ggml_reshape_2d(context, x, width, count));
}

ggml_tensor* Llama::FeedForward(ggml_context* context, ggml_tensor* x, int layer) const {
  x = Norm(context, x, InLayer(layer, "ffn_norm"));
  const auto widen = [&](const char* name) {
    return ggml_mul_mat(context, Weight(InLayer(layer, name), shape_.width, shape_.hidden), x);
  };
  ggml_tensor* const gate = widen("ffn_gate");
  ggml_tensor* const gated = ggml_swiglu_split(context, gate, widen("ffn_up"));
  return ggml_mul_mat(context, Weight(InLayer(layer, "ffn_down"), shape_.hidden, shape_.width),
                      gated);
}

int64_t Llama::CacheBytesPerToken() const {
  return static_cast<int64_t>(caches_.size() * caches_.front()->nb[1]);
}

int64_t Llama::WeightBytesPerToken() const {
  size_t bytes = 0;
  for (int64_t i = 0; i < gguf_get_n_tensors(gguf_.get()); ++i) {
    bytes += gguf_get_tensor_size(gguf_.get(), i);
  }
  return static_cast<int64_t>(bytes -
                              ggml_nbytes(Weight("token_embd", shape_.width, shape_.vocabulary)));
}

}  // namespace spillway_ggml
