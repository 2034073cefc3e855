#include "proto/fingerprint.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <iterator>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/random.h"
#include "proto/graph.h"

namespace spillway {
namespace {

// Saved plans hold the result, so neither the mixing nor the order of what is added may change.
// Every list is preceded by its length, so that no two graphs give the same sequence.
class Hasher {
 public:
  void Add(int64_t value) { state_ = Random(state_ ^ static_cast<uint64_t>(value)).Next(); }
  void Add(TensorId id) { Add(id.value()); }
  void Add(const std::array<int32_t, 3>& values) {
    for (const int32_t value : values) Add(value);
  }

  template <typename T>
  void AddList(const std::vector<T>& values) {
    Add(std::ssize(values));
    for (const T& value : values) Add(value);
  }

  template <typename T>
  void AddSet(std::vector<T> values) {
    std::sort(values.begin(), values.end());
    values.erase(std::unique(values.begin(), values.end()), values.end());
    AddList(values);
  }

  std::string Hex() const { return absl::StrFormat("%016x", state_); }

 private:
  uint64_t state_ = 0;
};

}  // namespace

std::string Fingerprint(const Graph& graph) {
  Hasher hasher;
  hasher.Add(std::ssize(graph.tensors));
  for (const Tensor& tensor : graph.tensors) {
    hasher.Add(tensor.bytes);
    hasher.Add(static_cast<int64_t>(tensor.kind));
    hasher.Add(tensor.held_until.value_or(OpIndex(-1)).value());
  }
  hasher.Add(std::ssize(graph.ops));
  for (const Op& op : graph.ops) {
    hasher.AddSet(op.reads);
    hasher.AddSet(op.writes);
    hasher.Add(std::ssize(op.contiguous));
    for (const ContiguousGroup& group : op.contiguous) {
      hasher.AddList(group.tensors);
      hasher.AddList(group.padded_bytes);
    }
  }
  std::vector<std::array<int32_t, 3>> pins;
  pins.reserve(graph.pins.size());
  for (const Pin& pin : graph.pins) {
    pins.push_back({pin.tensor.value(), pin.first_op.value(), pin.last_op.value()});
  }
  hasher.AddSet(pins);
  std::vector<TensorId> restorable;
  for (const TensorId id : graph.tensors.ids()) {
    if (graph.tensors[id].restorable_hold) restorable.push_back(id);
  }
  // An empty list adds nothing, so that the plans of version 1 graphs match them.
  if (!restorable.empty()) hasher.AddList(restorable);
  return hasher.Hex();
}

}  // namespace spillway
