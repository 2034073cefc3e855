#include "planner/search/placement/window.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

namespace spillway::search {
namespace {

class WindowFinder {
 public:
  explicit WindowFinder(const WindowQuery& query) : query_(query), costs_(1), immovables_(1) {
    costs_.reserve(query.present.size() + 1);
    immovables_.reserve(query.present.size() + 1);
    for (const Obstacle& obstacle : query.present) {
      const bool immovable = obstacle.cost == kImmovable;
      costs_.push_back(costs_.back() + (immovable ? 0 : obstacle.cost));
      immovables_.push_back(immovables_.back() + (immovable ? 1 : 0));
    }
  }

  std::optional<Window> Find() {
    // The few likely offsets come first, since a free one makes the pass over all obstacles
    // needless.
    if (query_.preferred_offset) Offer(*query_.preferred_offset);
    ConsiderOffered();
    OfferBeside({query_.bounds.end, query_.bounds.begin});
    for (const ByteRange reservation : query_.reserved) OfferBeside(reservation);
    OfferClearOfTheFuture();
    ConsiderOffered();
    if (best_ && best_->cost == 0) return best_;
    OfferBesidePresent();
    ConsiderOffered();
    return best_;
  }

 private:
  bool IsAllowed(ByteRange range) const {
    const auto reservation =
        std::ranges::upper_bound(query_.reserved, range.begin, {}, &ByteRange::end);
    return range.begin >= query_.bounds.begin && range.end <= query_.bounds.end &&
           (reservation == query_.reserved.end() || !reservation->Overlaps(range));
  }

  // The window overlaps the present obstacles [first, last).
  void Offer(Bytes offset, size_t first, size_t last) {
    const double cost = costs_[last] - costs_[first];
    if (immovables_[last] == immovables_[first] && (!best_ || cost < best_->cost) &&
        IsAllowed({offset, offset + query_.size})) {
      offered_.push_back({offset, cost});
    }
  }

  void Offer(Bytes offset) {
    const auto count = [&](const auto& is_below) {
      return static_cast<size_t>(std::ranges::partition_point(query_.present, is_below) -
                                 query_.present.begin());
    };
    Offer(offset, count([&](const Obstacle& other) { return other.range.end <= offset; }),
          count([&](const Obstacle& other) { return other.range.begin < offset + query_.size; }));
  }

  void OfferBeside(ByteRange range) {
    Offer(AlignUp(range.end));
    Offer(AlignDown(range.begin) - query_.size);
  }

  void OfferBesidePresent() {
    const std::vector<Obstacle>& present = query_.present;
    for (const bool above : {true, false}) {
      size_t first = 0;
      size_t last = 0;
      for (const Obstacle& obstacle : present) {
        const Bytes offset =
            above ? AlignUp(obstacle.range.end) : AlignDown(obstacle.range.begin) - query_.size;
        while (first < present.size() && present[first].range.end <= offset) ++first;
        while (last < present.size() && present[last].range.begin < offset + query_.size) ++last;
        Offer(offset, first, last);
      }
    }
  }

  // The tightest of the ranges that are vacant both now and later.
  void OfferClearOfTheFuture() {
    std::vector<ByteRange> holes;
    Bytes floor = query_.bounds.begin;
    const auto rise_to = [&](ByteRange range, auto&& on_hole) {
      if (AlignDown(range.begin) - floor >= query_.size) on_hole(ByteRange{floor, range.begin});
      floor = std::max(floor, AlignUp(range.end));
    };
    const auto add_hole = [&](ByteRange hole) { holes.push_back(hole); };
    for (const Obstacle& obstacle : query_.present) rise_to(obstacle.range, add_hole);
    rise_to({query_.bounds.end, query_.bounds.end}, add_hole);
    if (holes.empty()) return;

    std::vector<ByteRange> taken = query_.reserved;
    for (const Obstacle& obstacle : query_.future) {
      const auto hole = std::ranges::upper_bound(holes, obstacle.range.begin, {}, &ByteRange::end);
      if (hole != holes.end() && hole->begin < obstacle.range.end) taken.push_back(obstacle.range);
    }
    floor = query_.bounds.begin;
    for (const ByteRange hole : holes)
      taken.push_back({std::exchange(floor, hole.end), hole.begin});
    taken.push_back({floor, floor});
    std::ranges::sort(taken, {}, &ByteRange::begin);
    std::optional<ByteRange> tightest;
    floor = query_.bounds.begin;
    for (const ByteRange range : taken) {
      rise_to(range, [&](ByteRange hole) {
        if (!tightest || hole.bytes() <= tightest->bytes()) tightest = hole;
      });
    }
    if (tightest) Offer(AlignDown(tightest->end) - query_.size);
  }

  void ConsiderOffered() {
    const auto shortlisted = static_cast<ptrdiff_t>(std::min(query_.shortlist, offered_.size()));
    std::ranges::partial_sort(
        offered_, offered_.begin() + shortlisted, {},
        [](const Window& window) { return std::pair(window.cost, -window.offset); });
    offered_.resize(shortlisted);
    for (Window window : offered_) {
      if (best_ && window.cost >= best_->cost) break;
      const ByteRange range = {window.offset, window.offset + query_.size};
      double later = 0;
      for (const Obstacle& obstacle : query_.future) {
        if (obstacle.range.Overlaps(range)) later += obstacle.cost;
        if (later >= query_.move_cost) break;
      }
      window.cost += std::min(later, query_.move_cost);
      if (!best_ || window.cost < best_->cost) best_ = window;
    }
    offered_.clear();
  }

  const WindowQuery& query_;
  std::vector<double> costs_;  // Both summed over the present obstacles before each index.
  std::vector<int> immovables_;
  std::vector<Window> offered_;
  std::optional<Window> best_;
};

}  // namespace

std::optional<Window> FindWindow(const WindowQuery& query) {
  if (query.size == 0) return Window{};
  return WindowFinder(query).Find();
}

}  // namespace spillway::search
