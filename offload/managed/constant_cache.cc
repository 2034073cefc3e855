#include "offload/managed/constant_cache.h"

#include <algorithm>
#include <functional>
#include <string_view>
#include <vector>

#include "base/status_macros.h"

namespace spillway::offload {
namespace {

absl::StatusOr<bool> HasContents(const ManagedTensor& tensor, std::span<const std::byte> contents) {
  if (!tensor || tensor.bytes() != std::ssize(contents)) return false;
  std::vector<std::byte> own(contents.size());
  SPILLWAY_RETURN_IF_ERROR(tensor.Read(own));
  return std::ranges::equal(own, contents);
}

}  // namespace

absl::StatusOr<ManagedTensor> ConstantCache::FindOrMake(
    std::span<const std::byte> contents, absl::FunctionRef<absl::StatusOr<ManagedTensor>()> make) {
  const size_t hash = std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(contents.data()), contents.size()});
  const std::lock_guard lock(mutex_);
  for (auto [match, end] = by_hash_.equal_range(hash); match != end; ++match) {
    ManagedTensor tensor = Handle::Wrap(match->second.lock());
    SPILLWAY_ASSIGN_OR_RETURN(const bool same, HasContents(tensor, contents));
    if (same) return tensor;
  }
  if (by_hash_.size() >= sweep_at_) {
    std::erase_if(by_hash_, [](const auto& item) { return item.second.expired(); });
    sweep_at_ = 2 * (by_hash_.size() + 1);
  }
  SPILLWAY_ASSIGN_OR_RETURN(ManagedTensor tensor, make());
  by_hash_.emplace(hash, Handle::Of(tensor));
  return tensor;
}

}  // namespace spillway::offload
