// One step of a transformer with 14 layers and about 750 MiB of weights, as an executor records it.

#ifndef SPILLWAY_TESTS_PLANNER_SEARCH_DECODER_H_
#define SPILLWAY_TESTS_PLANNER_SEARCH_DECODER_H_

#include <utility>
#include <vector>

#include "base/bytes.h"
#include "proto/graph.h"

namespace spillway {

struct DecoderShape {
  Bytes activation_bytes = 4 * kKiB;
  double compute_us = 55e3;
  // Of each of the 28 caches, which have 4 MiB.
  Bytes changed_bytes = 4 * kKiB;
  Bytes filled_bytes = 4 * kMiB;
  Bytes output_matrix_bytes = 48 * kMiB;
};

class Decoder {
 public:
  static constexpr int kLayers = 14;

  static Graph Make(const DecoderShape& shape) { return Decoder(shape).graph_; }

 private:
  explicit Decoder(const DecoderShape& shape)
      : shape_(shape), positions_(graph_.tensors.Add({"positions", 256, TensorKind::kInput})) {
    TensorId x = Apply({graph_.tensors.Add({"tokens", 256, TensorKind::kInput})});
    graph_.ops.back().lookups = {{Weight(shape.output_matrix_bytes), x}};
    graph_.ops.back().recomputable = false;
    for (int layer = 0; layer < kLayers; ++layer) x = FeedForward(Attention(x));
    const TensorId logits = Apply({Norm(x), Weight(shape.output_matrix_bytes)});
    graph_.tensors[logits] = {"logits", 128 * kKiB, TensorKind::kOutput};

    double total_us = 0;
    for (const Op& op : graph_.ops) total_us += op.time_us;
    for (Op& op : graph_.ops) op.time_us *= shape.compute_us / total_us;
  }

  TensorId Weight(Bytes bytes) { return graph_.tensors.Add({"w", bytes, TensorKind::kParameter}); }

  // An op's time is in proportion to what it reads.
  TensorId Apply(std::vector<TensorId> reads, Bytes width = 1) {
    const TensorId result = graph_.tensors.Add({"a", width * shape_.activation_bytes});
    Bytes bytes = 32 * kKiB;
    for (const TensorId id : reads) bytes += SwapInBytes(graph_.tensors[id]);
    graph_.ops.Add({.reads = std::move(reads),
                    .writes = {result},
                    .time_us = static_cast<double>(bytes),
                    .recomputable = true});
    return result;
  }

  TensorId Norm(TensorId x) { return Apply({Apply({x}), Weight(4 * kKiB)}); }
  TensorId Rotate(TensorId x) { return Apply({Apply({x}), positions_}); }

  TensorId Cache(TensorId row) {
    const TensorId cache = graph_.tensors.Add({.name = "cache",
                                               .bytes = 4 * kMiB,
                                               .kind = TensorKind::kBuffer,
                                               .changed_bytes = shape_.changed_bytes,
                                               .filled_bytes = shape_.filled_bytes});
    graph_.ops.Add({.reads = {row, cache}, .writes = {cache}, .time_us = 32e3});
    return cache;
  }

  TensorId Attention(TensorId x) {
    const TensorId normed = Norm(x);
    const TensorId queries = Rotate(Apply({normed, Weight(4 * kMiB)}));
    const TensorId keys = Cache(Rotate(Apply({normed, Weight(4 * kMiB)})));
    const TensorId values = Cache(Apply({normed, Weight(4 * kMiB)}));
    const TensorId scores = Apply({Apply({Apply({queries, keys}, 3)}, 3)}, 3);
    const TensorId mixed = Apply({Apply({scores, values})});
    return Apply({x, Apply({mixed, Weight(4 * kMiB)})});
  }

  TensorId FeedForward(TensorId x) {
    const TensorId normed = Norm(x);
    const TensorId gate = Apply({Apply({normed, Weight(11 * kMiB)}, 3)}, 3);
    const TensorId hidden = Apply({gate, Apply({normed, Weight(11 * kMiB)}, 3)}, 3);
    return Apply({x, Apply({hidden, Weight(11 * kMiB)})});
  }

  DecoderShape shape_;
  Graph graph_;
  TensorId positions_;
};

}  // namespace spillway

#endif  // SPILLWAY_TESTS_PLANNER_SEARCH_DECODER_H_
