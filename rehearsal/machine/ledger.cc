#include "rehearsal/machine/ledger.h"

#include <cstdio>
#include <string>
#include <utility>
#include <vector>

namespace spillway::rehearsal {

const char* NameOf(FaultKind kind) {
  switch (kind) {
    case FaultKind::kWrongDirection:
      return "wrong direction";
    case FaultKind::kStrayContext:
      return "stray context";
    case FaultKind::kUnordered:
      return "unordered access";
    case FaultKind::kBadAddress:
      break;
  }
  return "bad address";
}

void Ledger::Report(FaultKind kind, const std::string& cause, const std::string& details) {
  const auto [known, is_new] = fault_of_cause_.try_emplace(cause, faults_.size());
  if (!is_new) {
    ++faults_[known->second].count;
    return;
  }
  faults_.push_back({.kind = kind, .message = cause + " (" + details + ")"});
  std::fprintf(stderr, "rehearsal: %s: %s\n", NameOf(kind), faults_.back().message.c_str());
}

std::vector<Fault> Ledger::TakeFaults() {
  fault_of_cause_.clear();
  return std::exchange(faults_, {});
}

}  // namespace spillway::rehearsal
