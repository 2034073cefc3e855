// Who last wrote each byte and who has read it since, to find accesses that nothing orders.

#ifndef SPILLWAY_REHEARSAL_MACHINE_ACCESS_HISTORY_H_
#define SPILLWAY_REHEARSAL_MACHINE_ACCESS_HISTORY_H_

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "base/bytes.h"
#include "rehearsal/machine/order.h"

namespace spillway::rehearsal {

struct AddressRange {
  uintptr_t end() const { return begin + static_cast<uintptr_t>(bytes); }

  uintptr_t begin = 0;
  Bytes bytes = 0;
};

inline AddressRange RangeAt(const void* data, Bytes bytes) {
  return {.begin = reinterpret_cast<uintptr_t>(data), .bytes = bytes};
}

struct Access {
  Work work;
  const char* name = "";  // Lasts as long as the process.
  bool writes = false;
};

class AccessHistory {
 public:
  // Notes the access, and returns an earlier one that conflicts with it and is not in `past`.
  std::optional<Access> Add(AddressRange range, const Access& access, const Past& past);
  void Forget(AddressRange range);

 private:
  struct Segment {
    uintptr_t end = 0;
    Access write;
    // The latest of each stream.
    std::vector<Access> reads;
  };
  using Segments = std::map<uintptr_t, Segment>;

  // Returns the first segment at or after `address`, having cut in two the one that spans it.
  Segments::iterator SplitAt(uintptr_t address);
  void AddRead(AddressRange range, const Access& access, Segments::iterator next);

  // By their first address; disjoint.
  Segments segments_;
};

}  // namespace spillway::rehearsal

#endif  // SPILLWAY_REHEARSAL_MACHINE_ACCESS_HISTORY_H_
