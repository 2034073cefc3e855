#include "memory/cpu/race_detector.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "base/text.h"
#include "memory/cpu/cpu_device.h"
#include "memory/device.h"

namespace spillway {
namespace {

void Join(VectorClock& into, const VectorClock& from) {
  if (into.size() < from.size()) into.resize(from.size());
  for (size_t i = 0; i < from.size(); ++i) into[i] = std::max(into[i], from[i]);
}

std::string DescribeTask(std::string_view name, size_t stream, int64_t number) {
  return absl::StrCat("\"", Printable(name), "\" (task ", number, " of stream ", stream, ")");
}

}  // namespace

void RaceDetector::OnTask(size_t stream, std::string_view name,
                          absl::Span<const AccessedBytes> reads,
                          absl::Span<const AccessedBytes> writes) {
  const std::lock_guard lock(mutex_);
  VectorClock& clock = ClockOf(stream);
  const auto task = std::make_shared<const Task>(
      Task{.stream = stream, .number = ++clock[stream], .name = std::string(name)});
  for (const AccessedBytes range : reads) Touch(task, name, clock, Access::kRead, range);
  for (const AccessedBytes range : writes) Touch(task, name, clock, Access::kWrite, range);
}

void RaceDetector::OnHostAccess(std::string_view name, Access access, AccessedBytes range) {
  const std::lock_guard lock(mutex_);
  Touch(nullptr, name, host_, access, range);
}

VectorClock RaceDetector::Snapshot(size_t stream) {
  const std::lock_guard lock(mutex_);
  return ClockOf(stream);
}

void RaceDetector::OnStreamWait(size_t stream, const VectorClock& clock) {
  const std::lock_guard lock(mutex_);
  Join(ClockOf(stream), clock);
}

void RaceDetector::OnHostWait(const VectorClock& clock) {
  const std::lock_guard lock(mutex_);
  Join(host_, clock);
}

absl::Status RaceDetector::Check() const {
  const std::lock_guard lock(mutex_);
  if (races_ == 0) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("race: ", first_race_, " (", races_, " in all)"));
}

// Whatever the host has seen end precedes what it enqueues now.
VectorClock& RaceDetector::ClockOf(size_t stream) {
  if (streams_.size() <= stream) streams_.resize(stream + 1);
  VectorClock& clock = streams_[stream];
  if (clock.size() <= stream) clock.resize(stream + 1);
  Join(clock, host_);
  return clock;
}

// Returns the first segment at or after the address, which no segment then straddles.
RaceDetector::Segments::iterator RaceDetector::SplitAt(intptr_t address) {
  const auto next = segments_.lower_bound(address);
  if (next == segments_.begin()) return next;
  Segment& before = std::prev(next)->second;
  if (before.end <= address) return next;
  const auto tail = segments_.emplace_hint(next, address, before);
  before.end = address;
  return tail;
}

void RaceDetector::Touch(const std::shared_ptr<const Task>& task, std::string_view name,
                         const VectorClock& clock, Access access, AccessedBytes range) {
  if (range.bytes <= 0) return;
  const auto begin = reinterpret_cast<intptr_t>(range.data);
  const intptr_t end = begin + range.bytes;
  SplitAt(end);
  for (auto it = SplitAt(begin); it != segments_.end() && it->first < end; ++it) {
    const auto check = [&](const Task& earlier, std::string_view verb) {
      if (earlier.stream < clock.size() && earlier.number <= clock[earlier.stream]) return;
      if (races_++ > 0) return;
      first_race_ =
          absl::StrCat(task ? DescribeTask(name, task->stream, task->number) : std::string(name),
                       access == Access::kRead ? " reads " : " writes ", it->second.end - it->first,
                       " bytes at 0x", absl::Hex(it->first), " that ",
                       DescribeTask(earlier.name, earlier.stream, earlier.number), verb,
                       ", and nothing orders them");
    };
    if (it->second.writer) check(*it->second.writer, " writes");
    if (access == Access::kRead) continue;
    for (const auto& reader : it->second.readers) check(*reader, " reads");
  }
  Remember(task, access, begin, end);
}

void RaceDetector::Remember(const std::shared_ptr<const Task>& task, Access access, intptr_t begin,
                            intptr_t end) {
  auto it = segments_.lower_bound(begin);
  if (access == Access::kWrite) {
    it = segments_.erase(it, segments_.lower_bound(end));
    if (task) segments_.emplace_hint(it, begin, Segment{.end = end, .writer = task});
    return;
  }
  if (!task) return;
  for (intptr_t at = begin; at < end; at = it->second.end, ++it) {
    if (it == segments_.end() || it->first > at) {
      const intptr_t gap_end = it == segments_.end() ? end : std::min(end, it->first);
      it = segments_.emplace_hint(it, at, Segment{.end = gap_end});
    }
    auto& readers = it->second.readers;
    std::erase_if(readers, [&](const auto& reader) { return reader->stream == task->stream; });
    readers.push_back(task);
  }
}

}  // namespace spillway
