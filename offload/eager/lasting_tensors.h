// Guesses, before a step runs, which entries it will use that have a value already. A weight is the
// same entry each time. A cache that each step makes anew for the next, or a batch, is another one
// each time, but has the same birth: so many steps ago, and so many from the newest then.
//
// One that is picked from a list, say, cannot be guessed. It is substituted when the step first
// uses it, and so is one that was guessed wrongly. All needs the engine's lock.

#ifndef SPILLWAY_OFFLOAD_EAGER_LASTING_TENSORS_H_
#define SPILLWAY_OFFLOAD_EAGER_LASTING_TENSORS_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/index.h"
#include "offload/eager/trace.h"
#include "offload/table/claim.h"
#include "offload/table/entry.h"

namespace spillway::offload {

struct Birth {
  friend bool operator==(Birth, Birth) = default;

  size_t generation = 0;  // From the youngest.
  size_t rank = 0;        // Among those that are left of it, from the newest.
};

// The entries that the latest steps made and left behind. A generation is what one step made, or
// what was made between two that ended.
class YoungEntries {
 public:
  // Births hold from one call of this to the next NoteSurvivors.
  void ForgetReleased();
  void NoteSurvivors(const Trace& trace, bool step_ended);
  // Whether they are claimed as expected.
  void Expect(bool expected);

  std::shared_ptr<Entry> At(Birth birth) const;
  std::optional<Birth> BirthOf(const Entry& entry);

 private:
  std::deque<std::vector<std::shared_ptr<Entry>>> generations_{1};
  // Made when first needed.
  std::optional<absl::flat_hash_map<const Entry*, Birth>> births_;
  std::vector<Claim> claims_;
};

// Those of one recording.
class LastingTensors {
 public:
  LastingTensors(const Trace& trace, YoungEntries& young);

  // Of the entries that a step of the same shape used, which are neither these nor their
  // successors.
  Bytes BytesOfStrangers(const Trace& trace, YoungEntries& young) const;
  void Learn(const Trace& trace, YoungEntries& young);
  // Fills in their entries, and returns the size of those that it leaves null.
  Bytes Guess(const YoungEntries& young, Entries& entries) const;
  // Whether one that has never been replaced is gone without a successor, as if for good.
  bool LacksOne(const Entries& guessed) const;
  // Whether any is known by its birth.
  bool any_carried() const;

 private:
  struct Lasting {
    // An entry that changes only now and then is likelier to stay than to have the same birth.
    bool stays() const { return changes_in_a_row < 2 && !entry->released(); }
    bool carried() const { return !stays() && birth && !birth_varies; }

    TensorId id;
    std::shared_ptr<Entry> entry;  // In the last step.
    Claim claim;
    std::optional<Birth> birth;
    // From the one before: the last time, and the last two times.
    bool birth_differed = false;
    bool birth_varies = false;
    uint8_t changes_in_a_row = 0;
  };

  std::vector<Lasting> all_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_EAGER_LASTING_TENSORS_H_
