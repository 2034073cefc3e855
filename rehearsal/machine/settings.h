// The machine that is rehearsed, from the SPILLWAY_REHEARSAL_* variables of docs/rehearsal.md.

#ifndef SPILLWAY_REHEARSAL_MACHINE_SETTINGS_H_
#define SPILLWAY_REHEARSAL_MACHINE_SETTINGS_H_

#include <string>

#include "base/bytes.h"

namespace spillway::rehearsal {

inline constexpr int kMaxGpus = 16;

struct Settings {
  std::string card;
  int gpus = 0;
  Bytes capacity = 0;  // Of each GPU.
  double flops_per_s = 0;
  double memory_bytes_per_s = 0;
  double move_bytes_per_s = 0;
  double h2d_bytes_per_s = 0;
  double d2h_bytes_per_s = 0;
  double copy_latency_s = 0;
  double page_lock_s_per_gib = 0;
  bool observe_ops = true;
};

// Read at the first call. A bad value ends the process with a message, since no CUDA call could
// carry one.
const Settings& GetSettings();

}  // namespace spillway::rehearsal

#endif  // SPILLWAY_REHEARSAL_MACHINE_SETTINGS_H_
