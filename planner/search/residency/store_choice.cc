#include "planner/search/residency/store_choice.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <ranges>
#include <vector>

#include "planner/search/parameters.h"
#include "planner/search/residency/disk_calendar.h"

namespace spillway::search {

StoreChoice::StoreChoice(const Problem& problem)
    : problem_(&problem), stores_(problem.graph().tensors.size()) {
  ForgetChoices();
}

void StoreChoice::ForgetChoices() {
  std::ranges::fill(stores_, std::nullopt);
  for (const TensorId tensor : problem_->options().in_files) stores_[tensor] = Store::kDisk;
  host_bytes_ = 0;
}

void StoreChoice::AssignAll(const SequenceLiveness& liveness, const Evicted& evicted) {
  const PlanOptions& options = problem_->options();
  if (!options.host_budget_bytes) return;
  ForgetChoices();
  const Store first_choice = problem_->DefaultStore();
  for (const GapId id : evicted.ids()) {
    const TensorId tensor = liveness.gaps[id].tensor;
    if (evicted[id] == 0 || stores_[tensor]) continue;
    stores_[tensor] = first_choice;
    if (first_choice == Store::kHost) host_bytes_ += problem_->room(tensor);
  }
  if (host_bytes_ <= *options.host_budget_bytes) return;

  ListStays(liveness, evicted);
  std::vector<Bytes> bytes(liveness.sequence.size() + 2);
  for (const Stay& stay : stays_) {
    if (problem_->in_file(stay.tensor)) continue;
    bytes[stay.after + 1] += problem_->room(stay.tensor);
    bytes[stay.before] -= problem_->room(stay.tensor);
  }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  MemoryProfile on_host(bytes);
  if (options.use_disk) {
    SendToDisk(liveness, on_host);
    TakeBackWhatFits(on_host);
  }
  host_bytes_ = on_host.Peak();
}

StoreChoice::Stay StoreChoice::StayOf(const SequenceLiveness& liveness, const Evicted& evicted,
                                      GapId id) const {
  const Gap& gap = liveness.gaps[id];
  const Position written = liveness.values[gap.value].written;
  const Position end = std::min(gap.before, liveness.boundary());
  Stay stay = {.tensor = gap.tensor,
               .after = kBeforeStep,
               .before = liveness.boundary() + 1,
               .length = liveness.start[end] - liveness.start[gap.after + 1],
               .ready = liveness.start[written + 1],
               .needed = liveness.start[end]};
  if (MayShareSlot(problem_->kind(gap.tensor))) {
    stay.after = written;
    stay.before =
        std::min(std::max(gap.before, liveness.held_through[gap.tensor]) + 1, stay.before);
  }
  // A tensor that is away across the boundary has one long gap.
  if (gap.other_half && evicted[*gap.other_half] != 0) {
    const Gap& other = liveness.gaps[*gap.other_half];
    stay.length += liveness.start[other.before] - liveness.start[other.after + 1];
    if (gap.is_tail()) stay.needed = liveness.start[other.before];
  }
  if (written != kBeforeStep) stay.write = problem_->SwapOutTime(gap.tensor, Store::kDisk);
  if (gap.end != GapEnd::kRelease) stay.read = problem_->SwapInTime(gap.tensor, Store::kDisk);
  return stay;
}

void StoreChoice::ListStays(const SequenceLiveness& liveness, const Evicted& evicted) {
  constexpr int32_t kUnlisted = -1;
  IndexedVector<TensorId, int32_t> listed(stores_.size(), kUnlisted);
  stays_.clear();
  for (const GapId id : evicted.ids()) {
    if (evicted[id] == 0) continue;
    Stay stay = StayOf(liveness, evicted, id);
    if (listed[stay.tensor] == kUnlisted) {
      listed[stay.tensor] = static_cast<int32_t>(stays_.size());
      stays_.push_back(stay);
      continue;
    }
    Stay& known = stays_[listed[stay.tensor]];
    known.after = stay.after = std::min(known.after, stay.after);
    known.before = stay.before = std::max(known.before, stay.before);
    if (stay.slack() < known.slack()) known = stay;
  }
}

// Each pass lets a copy wait longer for its queue. If the disk cannot keep up with the ops, later
// passes pretend that the step is longer, so that the load stays even. The last takes any tensor
// but the tiny inputs, which the executor would have to write in every step for next to no room.
void StoreChoice::SendToDisk(const SequenceLiveness& liveness, MemoryProfile& on_host) {
  const StoreParameters& parameters = problem_->parameters().stores;
  const Bytes budget = *problem_->options().host_budget_bytes;
  const Ticks step = liveness.compute_time();
  DiskCalendar writes(step, parameters.periods, DiskCalendar::Direction::kForward);
  DiskCalendar reads(step, parameters.periods, DiskCalendar::Direction::kBackward);
  for (const Stay& stay : stays_) {
    if (problem_->in_file(stay.tensor)) reads.Book(stay.needed, stay.read);
  }
  std::ranges::stable_sort(stays_, std::greater(), &Stay::slack);
  const int64_t last_pass = parameters.waiting_passes + parameters.stretching_passes;
  const auto is_tiny_input = [&](TensorId tensor) {
    constexpr Bytes kHostParts = 1024;
    return problem_->kind(tensor) == TensorKind::kInput &&
           problem_->room(tensor) <= budget / kHostParts;
  };
  for (int64_t pass = 0; pass <= last_pass + 1 && on_host.Peak() > budget; ++pass) {
    const int64_t stretches = pass - parameters.waiting_passes;
    const Ticks wait = (step / parameters.periods) << std::min(pass, parameters.waiting_passes);
    // Where the disk is the limit anyway, a value that needs no write is cheap however soon it is
    // due.
    if (stretches == 0)
      std::ranges::stable_partition(stays_, [](const Stay& stay) { return stay.write == 0; });
    if (stretches >= 0) {
      const double more = std::ldexp(parameters.first_stretch, static_cast<int>(stretches));
      writes.Extend(more);
      reads.Extend(more);
    }
    const auto has_time = [&](const Stay& stay) {
      const std::optional<Ticks> out = writes.Span(stay.ready, stay.write, stay.write + wait);
      if (!out) return false;
      const std::optional<Ticks> in = reads.Span(stay.needed, stay.read, stay.read + wait);
      return in && (*out + *in <= stay.length || (stretches >= 0 && stay.write == 0));
    };
    for (const Stay& stay : stays_) {
      if (on_host.Peak() <= budget) return;
      if (pass <= last_pass && is_tiny_input(stay.tensor)) continue;
      if (stores_[stay.tensor] == Store::kDisk || (pass < last_pass && !has_time(stay)) ||
          on_host.Max(stay.after, stay.before) <= budget) {
        continue;
      }
      stores_[stay.tensor] = Store::kDisk;
      on_host.Add(stay.after, stay.before, -problem_->room(stay.tensor));
      writes.Book(stay.ready, stay.write);
      reads.Book(stay.needed, stay.read);
    }
  }
}

// The last tensor to go may have freed more than was needed.
void StoreChoice::TakeBackWhatFits(MemoryProfile& on_host) {
  for (const Stay& stay : std::views::reverse(stays_)) {
    const Bytes room = problem_->room(stay.tensor);
    if (stores_[stay.tensor] != Store::kDisk || problem_->in_file(stay.tensor) ||
        on_host.Max(stay.after, stay.before) + room > *problem_->options().host_budget_bytes) {
      continue;
    }
    stores_[stay.tensor] = Store::kHost;
    on_host.Add(stay.after, stay.before, room);
  }
}

// When it will be needed is not known here, so it counts as on the host throughout.
Store StoreChoice::Assign(TensorId tensor) {
  std::optional<Store>& store = stores_[tensor];
  if (!store) {
    const PlanOptions& options = problem_->options();
    const Bytes with_slot = host_bytes_ + problem_->room(tensor);
    const bool overflows = with_slot > options.host_budget_bytes.value_or(with_slot);
    store = options.use_disk && overflows ? Store::kDisk : Store::kHost;
    if (store == Store::kHost) host_bytes_ = with_slot;
  }
  return *store;
}

Bytes StoreChoice::host_excess() const {
  const Bytes budget = problem_->options().host_budget_bytes.value_or(host_bytes_);
  return std::max<Bytes>(0, host_bytes_ - budget);
}

}  // namespace spillway::search
