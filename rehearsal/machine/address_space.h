// The memory that the stand-in has given out or pinned. Device memory is host address space that is
// mapped but hardly touched, so a card's worth of it costs nearly nothing.

#ifndef SPILLWAY_REHEARSAL_MACHINE_ADDRESS_SPACE_H_
#define SPILLWAY_REHEARSAL_MACHINE_ADDRESS_SPACE_H_

#include <cstdint>
#include <map>

#include "base/bytes.h"
#include "rehearsal/machine/access_history.h"

namespace spillway::rehearsal {

enum class Place : uint8_t { kPageable, kPinned, kDevice };

struct Allocation {
  Range range;
  Place place = Place::kPageable;
  int gpu = 0;
  // Whether the stand-in mapped it, as opposed to pinning the caller's own memory.
  bool mapped = false;
};

class AddressSpace {
 public:
  // Null if the host has no address space left.
  void* Map(Place place, int gpu, Bytes bytes);
  void Register(Range range, int gpu);
  void Remove(const Allocation& allocation);

  // The allocation that holds `address`, or null.
  const Allocation* Find(uintptr_t address) const;
  Place PlaceOf(uintptr_t address) const;

 private:
  std::map<uintptr_t, Allocation> allocations_;
};

}  // namespace spillway::rehearsal

#endif  // SPILLWAY_REHEARSAL_MACHINE_ADDRESS_SPACE_H_
