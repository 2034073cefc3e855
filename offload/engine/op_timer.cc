#include "offload/engine/op_timer.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/status_macros.h"

namespace spillway::offload {

void OpTimer::BeginStep(Stream* stream) {
  stream_ = stream;
  status_ = absl::OkStatus();
  times_us_.clear();
  events_used_ = 0;
  on_stream_.clear();
}

absl::Status OpTimer::RecordNext() {
  if (events_used_ == events_.size()) {
    SPILLWAY_ASSIGN_OR_RETURN(std::unique_ptr<Event> event,
                              stream_->device().CreateEvent(EventKind::kTimed));
    events_.push_back(std::move(event));
  }
  return stream_->Record(*events_[events_used_++]);
}

void OpTimer::Start() {
  times_us_.Add(0);
  Resume();
}

void OpTimer::Resume() {
  if (stream_ != nullptr) status_.Update(RecordNext());
  stopwatch_ = Stopwatch();
}

void OpTimer::Pause() {
  if (stream_ == nullptr) {
    times_us_.back() += stopwatch_.microseconds();
    return;
  }
  on_stream_.emplace_back(times_us_.next_id().value() - 1);
  status_.Update(RecordNext());
}

absl::StatusOr<IndexedVector<OpIndex, double>> OpTimer::Finish() {
  SPILLWAY_RETURN_IF_ERROR(status_);
  if (events_used_ > 0) SPILLWAY_RETURN_IF_ERROR(events_[events_used_ - 1]->Wait());
  for (size_t pair = 0; pair < on_stream_.size(); ++pair) {
    SPILLWAY_ASSIGN_OR_RETURN(const double time_us,
                              events_[(2 * pair) + 1]->MicrosecondsSince(*events_[2 * pair]));
    if (times_us_.contains(on_stream_[pair])) times_us_[on_stream_[pair]] += std::max(time_us, 0.0);
  }
  return times_us_;
}

}  // namespace spillway::offload
