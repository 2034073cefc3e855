#include "offload/engine/shared_tensors.h"

#include <memory>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "offload/table/copies.h"
#include "proto/memory_space.h"

namespace spillway::offload {
namespace {

bool CanBeShared(const Tensor& tensor) { return IsPersistent(tensor.kind) && !tensor.name.empty(); }

}  // namespace

absl::StatusOr<Entries> SharedTensors::Join(const Graph& graph) {
  absl::flat_hash_map<std::string_view, int> namesakes;
  for (const TensorId id : graph.tensors.ids()) {
    const Tensor& tensor = graph.tensors[id];
    if (!CanBeShared(tensor)) continue;
    const int count = ++namesakes[tensor.name];
    const auto known = named_.find(tensor.name);
    if (known == named_.end()) continue;
    const Entry* const entry = known->second.entry.get();
    if (entry == nullptr || count > 1) {
      return absl::InvalidArgumentError(absl::StrCat(
          Describe(graph, id), " cannot be shared, since ", count > 1 ? "this" : "the other",
          " graph has several persistent tensors of that name"));
    }
    if (entry->tensor.bytes != tensor.bytes) {
      return absl::InvalidArgumentError(absl::StrCat(Describe(graph, id), " has ", tensor.bytes,
                                                     " bytes, but ", entry->tensor.bytes,
                                                     " in the graph that it is shared with"));
    }
  }
  Entries entries;
  for (const TensorId id : graph.tensors.ids()) {
    const Tensor& tensor = graph.tensors[id];
    Named* const named = CanBeShared(tensor) ? &named_[tensor.name] : nullptr;
    const bool exists = named != nullptr && named->entry != nullptr;
    entries.Add(exists ? named->entry : engine_->table().Add(tensor, id.value()));
    if (named == nullptr) continue;
    ++named->users;
    if (namesakes[tensor.name] == 1) named->entry = entries[id];
  }
  ++graphs_;
  return entries;
}

void SharedTensors::Leave(const Graph& graph, const Entries& entries) {
  --graphs_;
  for (const TensorId id : graph.tensors.ids()) {
    if (CanBeShared(graph.tensors[id])) {
      const auto named = named_.find(graph.tensors[id].name);
      if (--named->second.users == 0) {
        named_.erase(named);
      } else if (named->second.entry != nullptr) {
        continue;
      }
    }
    // The caller may free memory that the tensor lay in as soon as its runtime is gone.
    WaitForCopy(*entries[id], MemorySpace::kDisk, Access::kWrite).IgnoreError();
    engine_->table().Release(*entries[id]);
  }
}

}  // namespace spillway::offload
