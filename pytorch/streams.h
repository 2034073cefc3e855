// Orders between a GPU's streams.

#ifndef SPILLWAY_PYTORCH_STREAMS_H_
#define SPILLWAY_PYTORCH_STREAMS_H_

#include <c10/core/Event.h>
#include <c10/core/Stream.h>
#include <c10/core/StreamGuard.h>

namespace spillway::pytorch {

inline void OrderAfter(c10::Stream later, c10::Stream earlier) {
  c10::Event event(earlier.device_type());
  event.record(earlier);
  event.block(later);
}

// A step has one stream. Work that was meant for another runs on it all the same, after what that
// other has been given so far and before what it is given next.
class StreamDetour {
 public:
  StreamDetour(c10::Stream meant, c10::Stream taken) : meant_(meant), guard_(taken) {
    OrderAfter(taken, meant);
  }
  StreamDetour(const StreamDetour&) = delete;
  StreamDetour& operator=(const StreamDetour&) = delete;
  [[gnu::cold, gnu::noinline]] ~StreamDetour() noexcept(false) {
    OrderAfter(meant_, guard_.current_stream());
  }

  c10::Stream meant() const { return meant_; }

 private:
  const c10::Stream meant_;
  const c10::StreamGuard guard_;
};

}  // namespace spillway::pytorch

#endif  // SPILLWAY_PYTORCH_STREAMS_H_
