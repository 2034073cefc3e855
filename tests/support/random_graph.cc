#include "tests/support/random_graph.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "base/random.h"
#include "proto/graph.h"

namespace spillway {
namespace {

constexpr int kOpsPerLayer = 4;
constexpr int kLongestPin = 6;
constexpr size_t kRecentTensors = 4;
constexpr Bytes kPackedAlignment = 4;

class GraphMaker {
 public:
  GraphMaker(uint64_t seed, const RandomGraphOptions& options) : random_(seed), options_(options) {
    graph_.name = "random-" + std::to_string(seed);
  }

  Graph Make() && {
    if (options_.training) {
      AddTrainingStep();
    } else {
      AddUnstructuredOps();
    }
    if (!graph_.ops.empty()) AddPinsAndHolds();
    return std::move(graph_);
  }

 private:
  Bytes RandomSize() {
    if (random_.Chance(options_.zero_sizes)) return 0;
    const Bytes bytes = 1 + random_.Below(options_.max_tensor_bytes);
    if (random_.Chance(options_.odd_sizes)) return bytes;
    return std::min(AlignUp(bytes), std::max(AlignDown(options_.max_tensor_bytes), bytes));
  }

  TensorKind RandomPersistentKind() {
    return Pick<TensorKind>(
        {TensorKind::kParameter, TensorKind::kOptimizerState, TensorKind::kBuffer});
  }

  template <typename T>
  T Pick(const std::vector<T>& choices) {
    return choices[random_.Below(choices.size())];
  }

  TensorId AddTensor(TensorKind kind, std::optional<Bytes> bytes = std::nullopt) {
    const auto add = [&](TensorKind new_kind, Bytes size) {
      return graph_.tensors.Add({"t" + std::to_string(graph_.tensors.size()), size, new_kind});
    };
    if (random_.Chance(options_.untouched)) {
      const auto untouched_kind =
          Pick<TensorKind>({TensorKind::kActivation, TensorKind::kInput, TensorKind::kParameter});
      add(untouched_kind, RandomSize());
    }
    return add(kind, bytes ? *bytes : RandomSize());
  }

  void AddOp(std::vector<TensorId> reads, std::vector<TensorId> writes, bool may_repeat = true) {
    Op op{.name = "op" + std::to_string(graph_.ops.size()),
          .reads = std::move(reads),
          .writes = std::move(writes)};
    if (random_.Chance(options_.workspace)) op.writes.push_back(AddTensor(TensorKind::kActivation));
    for (std::vector<TensorId>* operands : {&op.reads, &op.writes}) {
      if (!operands->empty() && random_.Chance(options_.duplicates)) {
        operands->push_back(Pick(*operands));
      }
    }
    op.time_us = options_.max_op_time_us * random_.Fraction();
    op.flops = static_cast<double>(random_.Below(1'000'000));
    op.recomputable = may_repeat && random_.Chance(options_.recomputable);
    AddGroups(op);
    graph_.ops.Add(std::move(op));
  }

  void AddGroups(Op& op) {
    std::vector<TensorId> ungrouped = op.reads;
    ungrouped.insert(ungrouped.end(), op.writes.begin(), op.writes.end());
    std::ranges::sort(ungrouped);
    ungrouped.erase(std::ranges::unique(ungrouped).begin(), ungrouped.end());
    while (ungrouped.size() >= 2 && random_.Chance(options_.groups)) {
      ContiguousGroup& group = op.contiguous.emplace_back();
      const bool packed = random_.Chance(options_.packed);
      for (size_t left = 2 + random_.Below(ungrouped.size() - 1); left > 0; --left) {
        const TensorId id = Pick(ungrouped);
        std::erase(ungrouped, id);
        group.tensors.push_back(id);
        if (!packed) continue;
        group.padded_bytes.push_back(AlignUp(graph_.tensors[id].bytes, kPackedAlignment) +
                                     (kPackedAlignment * random_.Below(2)));
      }
    }
  }

  void AddUnstructuredOps() {
    std::vector<TensorId> valued;
    for (int left = 1 + random_.Below(1 + (options_.ops / 3)); left > 0; --left) {
      valued.push_back(AddTensor(RandomPersistentKind()));
    }
    for (int left = random_.Below(3); left > 0; --left) {
      valued.push_back(AddTensor(TensorKind::kInput));
    }
    for (int op = 0; op < options_.ops; ++op) {
      std::vector<TensorId> reads;
      for (int left = random_.Below(4); left > 0; --left) {
        const size_t reach = random_.Chance(0.5) ? kRecentTensors : valued.size();
        const TensorId id =
            valued[valued.size() - 1 - random_.Below(std::min(reach, valued.size()))];
        if (std::ranges::count(reads, id) == 0) reads.push_back(id);
      }
      std::vector<TensorId> writes;
      do {
        const TensorId id = PickResult(reads, valued);
        if (std::ranges::count(writes, id) == 0) writes.push_back(id);
      } while (writes.size() < 3 && random_.Chance(options_.extra_outputs));
      AddOp(std::move(reads), std::move(writes));
    }
  }

  TensorId PickResult(const std::vector<TensorId>& reads, std::vector<TensorId>& valued) {
    if (!reads.empty() && random_.Chance(options_.in_place)) return Pick(reads);
    if (random_.Chance(options_.overwrites)) return Pick(valued);
    TensorKind kind = random_.Chance(0.2) ? TensorKind::kGradient : TensorKind::kActivation;
    if (random_.Chance(0.1)) kind = TensorKind::kOutput;
    return valued.emplace_back(AddTensor(kind));
  }

  struct Layer {
    TensorId input;
    TensorId weight;
    std::vector<TensorId> saved;  // What the backward op reads besides those.
    TensorId weight_gradient;
  };

  void AddTrainingStep() {
    std::vector<Layer> layers(static_cast<size_t>(std::max(1, options_.ops / kOpsPerLayer)));
    TensorId activation = AddTensor(TensorKind::kInput);
    TensorId skipped = activation;
    for (Layer& layer : layers) {
      layer = {.input = activation, .weight = AddTensor(TensorKind::kParameter)};
      activation = AddForward(layer, skipped);
      skipped = layer.input;
    }
    TensorId gradient = AddTensor(TensorKind::kGradient, graph_.tensors[activation].bytes);
    AddOp({activation, AddTensor(TensorKind::kInput)}, {AddTensor(TensorKind::kOutput), gradient});
    for (Layer& layer : std::views::reverse(layers)) {
      std::vector<TensorId> reads = layer.saved;
      reads.insert(reads.end(), {gradient, layer.input, layer.weight});
      gradient = AddTensor(TensorKind::kGradient, graph_.tensors[layer.input].bytes);
      layer.weight_gradient = AddTensor(TensorKind::kGradient, graph_.tensors[layer.weight].bytes);
      AddOp(std::move(reads), {gradient, layer.weight_gradient});
    }
    for (const Layer& layer : layers) {
      const TensorId moment =
          AddTensor(TensorKind::kOptimizerState, graph_.tensors[layer.weight].bytes);
      AddOp({layer.weight_gradient, layer.weight, moment}, {layer.weight, moment}, false);
    }
  }

  TensorId AddForward(Layer& layer, TensorId skipped) {
    const TensorId product = AddTensor(TensorKind::kActivation);
    std::vector<TensorId> results = {product};
    if (random_.Chance(options_.extra_outputs)) {
      results.push_back(layer.saved.emplace_back(AddTensor(TensorKind::kActivation)));
    }
    AddOp({layer.input, layer.weight}, std::move(results));
    if (random_.Chance(options_.overwrites)) {
      AddOp({product}, {AddTensor(TensorKind::kBuffer)}, false);
    }
    const TensorId output = random_.Chance(options_.in_place)
                                ? product
                                : AddTensor(TensorKind::kActivation, graph_.tensors[product].bytes);
    std::vector<TensorId> reads = {product};
    if (random_.Chance(0.3)) reads.push_back(skipped);
    AddOp(std::move(reads), {output});
    layer.saved.push_back(product);
    return output;
  }

  // The groups that the pinned tensor is in while it is pinned.
  std::vector<const ContiguousGroup*> GroupsDuring(const Pin& pin) const {
    std::vector<const ContiguousGroup*> groups;
    for (OpIndex op = pin.first_op; op <= pin.last_op; ++op) {
      for (const ContiguousGroup& group : graph_.ops[op].contiguous) {
        if (std::ranges::count(group.tensors, pin.tensor) > 0) groups.push_back(&group);
      }
    }
    return groups;
  }

  void AddPinsAndHolds() {
    const int32_t ops = graph_.ops.next_id().value();
    IndexedVector<TensorId, std::vector<int32_t>> uses(graph_.tensors.size());
    for (const OpIndex op : graph_.ops.ids()) {
      for (const TensorId id : graph_.ops[op].reads) uses[id].push_back(op.value());
      for (const TensorId id : graph_.ops[op].writes) uses[id].push_back(op.value());
    }
    std::vector<const ContiguousGroup*> anchored;
    for (const TensorId id : graph_.tensors.ids()) {
      if (random_.Chance(options_.holds)) {
        const int32_t last_use = uses[id].empty() ? 0 : uses[id].back();
        graph_.tensors[id].held_until = OpIndex(last_use + random_.Below(ops - last_use));
      }
      if (!random_.Chance(options_.pins)) continue;
      const int32_t first =
          uses[id].empty() || random_.Chance(0.3) ? random_.Below(ops) : Pick(uses[id]);
      const Pin pin{id, OpIndex(first),
                    OpIndex(first + random_.Below(std::min(kLongestPin, ops - first)))};
      const std::vector<const ContiguousGroup*> groups = GroupsDuring(pin);
      if (groups.size() > 1 || (!groups.empty() && std::ranges::count(anchored, groups[0]) > 0)) {
        continue;
      }
      std::ranges::copy(groups, std::back_inserter(anchored));
      graph_.pins.push_back(pin);
    }
    for (Tensor& tensor : graph_.tensors) {
      tensor.restorable_hold = tensor.held_until && random_.Chance(options_.restorable);
    }
  }

  Random random_;
  RandomGraphOptions options_;
  Graph graph_;
};

void AddRows(const RandomGraphOptions& options, Random& random, Graph& graph) {
  constexpr int64_t kRows = 10;
  constexpr Bytes kUnit = kRows * kAlignment / 2;
  const auto round_up = [](Bytes& bytes) { bytes = (bytes + kUnit - 1) / kUnit * kUnit; };
  for (Tensor& tensor : graph.tensors) round_up(tensor.bytes);
  for (Op& op : graph.ops) {
    for (ContiguousGroup& group : op.contiguous)
      std::ranges::for_each(group.padded_bytes, round_up);
    if (!random.Chance(options.row_wise)) continue;
    op.rows = random.Chance(0.5) ? kRows : 4 * kRows;
    for (const TensorId id : op.reads) {
      if (std::ranges::count(op.writes, id) == 0 && random.Chance(0.2))
        op.whole_reads.push_back(id);
    }
  }
}

void AddPartsAndLookups(const RandomGraphOptions& options, Random& random, Graph& graph) {
  for (Tensor& tensor : graph.tensors) {
    if (!IsPersistent(tensor.kind) || !random.Chance(options.parts)) continue;
    tensor.changed_bytes = random.Below(tensor.bytes + 1);
    if (random.Chance(0.7)) tensor.filled_bytes = random.Below(tensor.bytes + 1);
  }
  for (Op& op : graph.ops) {
    if (op.rows != 0 || !random.Chance(options.lookups)) continue;
    const TensorId into = op.writes.front();
    if (IsPersistent(graph.tensors[into].kind) || std::ranges::count(op.reads, into) > 0) continue;
    op.lookups = {{graph.tensors.Add({"table", kMiB, TensorKind::kParameter}), into}};
    op.recomputable = false;
  }
}

}  // namespace

Graph RandomGraph(uint64_t seed, const RandomGraphOptions& options) {
  Graph graph = GraphMaker(seed, options).Make();
  Random random(seed);
  for (Op& op : graph.ops) op.movable = random.Chance(options.movable);
  if (options.row_wise != 0) AddRows(options, random, graph);
  AddPartsAndLookups(options, random, graph);
  return graph;
}

}  // namespace spillway
