#include "tests/support/random_plan.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/index.h"
#include "base/random.h"
#include "proto/graph.h"
#include "proto/plan.h"

namespace spillway {
namespace {

constexpr int kChancesBetweenOps = 3;

// A value is named by the op that wrote it.
using Value = int32_t;
constexpr Value kInitialValue = -1;
constexpr Value kNoValue = -2;

struct Spot {
  Bytes offset = 0;
  Bytes packed_bytes = 0;

  friend bool operator==(const Spot&, const Spot&) = default;
};

struct TensorState {
  // Fixed for the plan.
  Value final_value = kInitialValue;
  int32_t needed_until = -1;
  std::optional<Pin> pin;
  Spot pinned_spot;
  Bytes pinned_region = 0;   // Where its group starts, if it has one while pinned.
  std::optional<Spot> home;  // Of a resident tensor.
  Store first_store = Store::kHost;

  std::optional<Spot> spot;
  Value latest = kNoValue;
  Value on_device = kNoValue;
  std::array<Value, 2> stored = {kNoValue, kNoValue};
  bool dropped = false;  // Its producer can still make it again.

  Value& in(Store store) { return stored[static_cast<size_t>(store)]; }
  bool is_stored() const { return stored[0] == latest || stored[1] == latest; }
  bool is_available() const { return latest != kNoValue && (on_device == latest || is_stored()); }
};

class PlanMaker {
 public:
  PlanMaker(uint64_t seed, const Graph& graph, const RandomPlanOptions& options)
      : random_(~seed), graph_(graph), options_(options), state_(graph.tensors.size()) {}

  Plan Make() && {
    FindNeeds();
    for (const Pin& pin : graph_.pins) ReserveRegion(pin);
    for (const TensorId id : graph_.tensors.ids()) Start(id);
    for (; graph_.ops.contains(now_); ++now_) {
      for (int chance = 0; chance < kChancesBetweenOps; ++chance) Meddle();
      RunFirstTime();
    }
    Meddle();
    Finish();
    return std::move(plan_);
  }

 private:
  void Need(TensorId id, OpIndex op) {
    state_[id].needed_until = std::max(state_[id].needed_until, op.value());
  }

  void FindNeeds() {
    for (const OpIndex op : graph_.ops.ids()) {
      for (const TensorId id : graph_.ops[op].reads) Need(id, op);
      for (const TensorId id : graph_.ops[op].writes) state_[id].final_value = op.value();
    }
    for (const TensorId id : graph_.tensors.ids()) {
      const Tensor& tensor = graph_.tensors[id];
      if (tensor.held_until) Need(id, *tensor.held_until);
      if (Outlives(id)) Need(id, graph_.ops.next_id());
    }
  }

  bool Outlives(TensorId id) const {
    return IsPersistent(graph_.tensors[id].kind) || graph_.tensors[id].kind == TensorKind::kOutput;
  }
  bool IsNeeded(TensorId id) const {
    return state_[id].latest != kNoValue && state_[id].needed_until >= now_.value();
  }
  bool IsPinned(TensorId id) const {
    const std::optional<Pin>& pin = state_[id].pin;
    return pin && pin->first_op < now_ && now_ <= pin->last_op;
  }
  Bytes End(TensorId id, Spot spot) const {
    return spot.offset + RoomFor(graph_.tensors[id], spot.packed_bytes);
  }
  Store RandomStore() { return random_.Chance(options_.disk) ? Store::kDisk : Store::kHost; }

  // Each member's spot if the group starts at `start`, and then its end.
  std::vector<Spot> LayOut(const ContiguousGroup& group, Bytes start) const {
    std::vector<Spot> spots;
    for (size_t member = 0; member < group.tensors.size(); ++member) {
      spots.push_back({start, group.padded_bytes.empty() ? 0 : group.padded_bytes[member]});
      start = End(group.tensors[member], spots.back());
    }
    spots.push_back({start});
    return spots;
  }

  // A pinned tensor gets a region of its own, with room for its group.
  void ReserveRegion(const Pin& pin) {
    TensorState& state = state_[pin.tensor];
    state.pin = pin;
    state.pinned_region = floor_;
    Need(pin.tensor, pin.last_op);
    ContiguousGroup around{.tensors = {pin.tensor}};
    for (OpIndex op = pin.first_op; op <= pin.last_op; ++op) {
      for (const ContiguousGroup& group : graph_.ops[op].contiguous) {
        if (std::ranges::count(group.tensors, pin.tensor) > 0) around = group;
      }
    }
    const std::vector<Spot> spots = LayOut(around, floor_);
    state.pinned_spot = spots[static_cast<size_t>(std::ranges::find(around.tensors, pin.tensor) -
                                                  around.tensors.begin())];
    floor_ = AlignUp(spots.back().offset);
  }

  // Mostly the lowest hole, so that ranges are reused at once.
  Bytes FindHole(Bytes bytes) {
    std::vector<std::pair<Bytes, Bytes>> taken;
    for (const TensorId id : graph_.tensors.ids()) {
      if (const std::optional<Spot>& spot = state_[id].spot) {
        taken.emplace_back(spot->offset, End(id, *spot));
      }
    }
    std::ranges::sort(taken);
    Bytes offset = floor_ + (kAlignment * random_.Below(2));
    for (const auto& [start, end] : taken) {
      if (start >= offset + bytes) break;
      offset = std::max(offset, AlignUp(end));
    }
    return offset;
  }
  Spot FindSpot(TensorId id) { return {FindHole(AlignUp(graph_.tensors[id].bytes))}; }

  void Occupy(TensorId id, Spot spot) {
    state_[id].spot = spot;
    plan_.budget_bytes = std::max(plan_.budget_bytes, AlignUp(End(id, spot)));
  }

  void Start(TensorId id) {
    const bool persistent = IsPersistent(graph_.tensors[id].kind);
    if (!persistent && graph_.tensors[id].kind != TensorKind::kInput) return;
    TensorState& state = state_[id];
    state.latest = kInitialValue;
    state.first_store = RandomStore();
    if (state.first_store == Store::kDisk) plan_.starts_on_disk.push_back(id);
    if (persistent && random_.Chance(options_.resident)) {
      const Spot home = FindSpot(id);
      state.home = home;
      state.on_device = kInitialValue;
      Occupy(id, home);
      plan_.resident.push_back({id, home.offset});
      // From the second step on, its stored copy may be stale.
      if (state.final_value != kInitialValue) return;
    }
    state.in(state.first_store) = kInitialValue;
  }

  void PutAt(TensorId id, Spot spot) {
    if (state_[id].spot == spot) return;
    plan_.events.Add({.type = state_[id].spot ? EventType::kMove : EventType::kMalloc,
                      .tensor = id,
                      .offset = spot.offset,
                      .packed_bytes = spot.packed_bytes});
    Occupy(id, spot);
  }

  void Allocate(TensorId id) {
    if (!state_[id].spot) PutAt(id, FindSpot(id));
  }

  void SwapOut(TensorId id, Store store) {
    plan_.events.Add({.type = EventType::kSwapOut, .tensor = id, .store = store});
    state_[id].in(store) = state_[id].on_device;
  }

  void Save(TensorId id) {
    const TensorState& state = state_[id];
    if (IsNeeded(id) && state.on_device == state.latest && !state.is_stored()) {
      SwapOut(id, RandomStore());
    }
  }

  void Free(TensorId id) {
    plan_.events.Add({.type = EventType::kFree, .tensor = id});
    state_[id].spot.reset();
    state_[id].on_device = kNoValue;
  }

  void Evict(TensorId id) {
    Save(id);
    Free(id);
  }

  // Gives the device the latest value.
  void Load(TensorId id) {  // NOLINT(misc-no-recursion): a dropped value's inputs may be dropped.
    TensorState& state = state_[id];
    if (state.on_device == state.latest) return;
    if (!state.is_stored()) {
      Run(OpIndex(state.latest));
      return;
    }
    Allocate(id);
    const Store store = state.in(Store::kHost) == state.latest ? Store::kHost : Store::kDisk;
    plan_.events.Add({.type = EventType::kSwapIn, .tensor = id, .store = store});
    state.on_device = state.latest;
  }

  void Gather(const ContiguousGroup& group, OpIndex op) {
    std::optional<Bytes> start;
    for (const TensorId id : group.tensors) {
      const std::optional<Pin>& pin = state_[id].pin;
      if (pin && pin->first_op <= op && op <= pin->last_op) start = state_[id].pinned_region;
    }
    const std::vector<Spot> spots =
        LayOut(group, start ? *start : FindHole(LayOut(group, 0).back().offset));
    for (size_t member = 0; member < group.tensors.size(); ++member) {
      PutAt(group.tensors[member], spots[member]);
    }
  }

  void Run(OpIndex index) {  // NOLINT(misc-no-recursion)
    const Op& op = graph_.ops[index];
    for (const TensorId id : op.reads) Load(id);
    for (const ContiguousGroup& group : op.contiguous) Gather(group, index);
    for (const TensorId id : op.writes) {
      if (index != now_ && state_[id].latest != index.value()) Save(id);
      Allocate(id);
    }
    plan_.events.Add({.type = EventType::kCompute, .op = index});
    for (const TensorId id : op.writes) state_[id].on_device = index.value();
  }

  void RunFirstTime() {
    for (const TensorId id : graph_.tensors.ids()) {
      if (graph_.tensors[id].held_until == now_ && !state_[id].is_available() && state_[id].dropped)
        Load(id);
    }
    for (const Pin& pin : graph_.pins) {
      if (pin.first_op != now_) continue;
      PutAt(pin.tensor, state_[pin.tensor].pinned_spot);
      Load(pin.tensor);
    }
    Run(now_);
    for (const TensorId id : graph_.ops[now_].writes) {
      state_[id].latest = now_.value();
      state_[id].dropped = false;
    }
  }

  // Whether the op, which has run, could run again now. With `later`, at any time in this step.
  bool CanRepeat(OpIndex index, bool later) const {
    const Op& op = graph_.ops[index];
    const auto is_readable = [&](TensorId id) {
      const TensorState& state = state_[id];
      return !state.pin && (later ? state.final_value : state.latest) < index.value() &&
             (state.is_available() || state.dropped);
    };
    const auto is_writable = [&](TensorId id) {
      return !state_[id].pin && (!later || state_[id].final_value == index.value());
    };
    return op.recomputable && std::ranges::all_of(op.reads, is_readable) &&
           std::ranges::all_of(op.writes, is_writable);
  }

  void DropOrEvict(TensorId id) {
    TensorState& state = state_[id];
    const Tensor& tensor = graph_.tensors[id];
    if (state.latest >= 0 && !Outlives(id) && (!tensor.held_until || tensor.restorable_hold) &&
        random_.Chance(options_.recomputations) && CanRepeat(OpIndex(state.latest), true)) {
      for (const TensorId input : graph_.ops[OpIndex(state.latest)].reads) {
        Need(input, graph_.ops.next_id());
      }
      state.dropped = true;
      Free(id);
    } else {
      Evict(id);
    }
  }

  std::optional<TensorId> PickUnpinned(bool on_device) {
    std::vector<TensorId> choices;
    for (const TensorId id : graph_.tensors.ids()) {
      if (state_[id].spot.has_value() != on_device || IsPinned(id)) continue;
      if (on_device || IsNeeded(id)) choices.push_back(id);
    }
    if (choices.empty()) return std::nullopt;
    return choices[random_.Below(choices.size())];
  }

  void Meddle() {
    for (const TensorId id : graph_.tensors.ids()) {
      if (state_[id].spot && !IsNeeded(id) && !IsPinned(id) && random_.Chance(0.5)) Free(id);
    }
    if (const auto id = PickUnpinned(true); id && random_.Chance(options_.evictions)) Save(*id);
    if (const auto id = PickUnpinned(true); id && random_.Chance(options_.evictions)) {
      DropOrEvict(*id);
    }
    if (const auto id = PickUnpinned(false); id && random_.Chance(options_.prefetches)) {
      if (state_[*id].is_stored()) Load(*id);
    }
    if (const auto id = PickUnpinned(true); id && random_.Chance(options_.moves)) {
      PutAt(*id, FindSpot(*id));
    }
    if (now_ > OpIndex(0) && random_.Chance(options_.recomputations)) {
      const OpIndex op(random_.Below(now_.value()));
      if (CanRepeat(op, false)) Run(op);
    }
  }

  void Finish() {
    for (const TensorId id : graph_.tensors.ids()) {
      TensorState& state = state_[id];
      if (!IsPersistent(graph_.tensors[id].kind) || state.home) continue;
      if (state.in(state.first_store) != state.latest) {
        Load(id);
        SwapOut(id, state.first_store);
      }
      if (state.spot) Free(id);
    }
    for (const Resident& resident : plan_.resident) ReturnHome(resident.tensor, {resident.offset});
  }

  void ReturnHome(TensorId id, Spot home) {
    for (const TensorId other : graph_.tensors.ids()) {
      const std::optional<Spot> spot = state_[other].spot;
      if (!spot || spot == state_[other].home) continue;
      if (spot->offset < End(id, home) && home.offset < End(other, *spot)) Evict(other);
    }
    PutAt(id, home);
    Load(id);
  }

  Random random_;
  const Graph& graph_;
  RandomPlanOptions options_;
  IndexedVector<TensorId, TensorState> state_;
  Plan plan_;
  OpIndex now_;      // The next op to run for the first time.
  Bytes floor_ = 0;  // Below it lie the regions of the pinned tensors.
};

}  // namespace

Plan RandomPlan(uint64_t seed, const Graph& graph, const RandomPlanOptions& options) {
  return PlanMaker(seed, graph, options).Make();
}

}  // namespace spillway
