#include "offload/policy/request.h"

#include <algorithm>
#include <cstddef>

namespace spillway::offload {

void Request::MergeUses() {
  std::ranges::sort(uses, {}, [](const Use& use) { return use.entry->serial(); });
  size_t kept = 0;
  for (const Use& use : uses) {
    if (kept > 0 && uses[kept - 1].entry == use.entry) {
      uses[kept - 1].reads |= use.reads;
      uses[kept - 1].writes |= use.writes;
    } else {
      uses[kept++] = use;
    }
  }
  uses.resize(kept);
}

}  // namespace spillway::offload
