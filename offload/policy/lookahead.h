// Guides swapping on demand through one step, by an order of uses that is known or was seen before.
// It stores what is to leave while ops run, fetches what is needed soon, and says what is cheap to
// evict. All of that is advice: a step that does something else is only slower. Needs the engine's
// lock.

#ifndef SPILLWAY_OFFLOAD_POLICY_LOOKAHEAD_H_
#define SPILLWAY_OFFLOAD_POLICY_LOOKAHEAD_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/index.h"
#include "offload/policy/on_demand.h"
#include "offload/policy/use_order.h"
#include "offload/table/entry.h"
#include "offload/table/table.h"
#include "proto/graph.h"

namespace spillway::offload {

class Lookahead final : public EvictionAdvisor {
 public:
  // `known` has the entry of each of the order's tensors, or null. The ops before `next` have run.
  Lookahead(Table& table, OnDemand& demand, std::shared_ptr<const UseOrder> order,
            const Entries& known, OpIndex next);
  ~Lookahead() override;

  // Before an op gets its operands, which it names by their places in `entries`. It is looked for
  // in the order, so a step may leave ops out and put others in.
  void Reach(std::string_view name, const Op& op, const Entries& entries);
  // While paused, it has no say in where tensors go, and fetches none.
  void set_paused(bool paused);
  // Once it has them.
  void Prefetch();
  // For the tensors that it has made as it ran, which follow its `declared` writes.
  void NoteMade(size_t declared, std::span<const std::shared_ptr<Entry>> made);
  // Once it has ended.
  void StoreWhatLeaves();

  std::optional<double> CostOfEvicting(const Entry& entry) const override;
  bool ShouldStay(const Entry& entry) const override;
  void NoteEvicted(const Entry& entry) override;

 private:
  struct Outlook {
    std::shared_ptr<Entry> entry;
    Gap gap;
    int32_t idle_since = 0;
  };

  void Bind(TensorId id, const std::shared_ptr<Entry>& entry);
  void SetGap(TensorId id, const Gap& gap);
  std::optional<TensorId> IdOf(const Entry& entry) const;
  bool Resembles(OpIndex known, std::string_view name, const Op& op, const Entries& entries) const;
  std::optional<OpIndex> Search(std::string_view name, const Op& op, const Entries& entries) const;
  void Pass(OpIndex op);
  bool IsLeaving(const Outlook& outlook) const;
  std::optional<double> CostOfDisplacing(Entry& tenant, const Outlook& fetched) const;

  Table& table_;
  OnDemand& demand_;
  const std::shared_ptr<const UseOrder> order_;
  IndexedVector<TensorId, Outlook> outlooks_;
  absl::flat_hash_map<const Entry*, TensorId> ids_;
  // Those that may be off the device and are needed again, by their next use.
  std::set<std::pair<int32_t, TensorId>> absent_;
  std::vector<TensorId> to_store_;
  // The order's op that is running or has run last, and whether the step's op is that one.
  int32_t now_ = -1;
  bool in_order_ = false;
  bool paused_ = false;
  // Where the next op would be, if the last one was where it seemed.
  std::optional<OpIndex> after_jump_;
};

}  // namespace spillway::offload

#endif  // SPILLWAY_OFFLOAD_POLICY_LOOKAHEAD_H_
