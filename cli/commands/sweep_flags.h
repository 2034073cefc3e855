// What the lists of `sweep`'s flags ask the library for.

#ifndef SPILLWAY_CLI_COMMANDS_SWEEP_FLAGS_H_
#define SPILLWAY_CLI_COMMANDS_SWEEP_FLAGS_H_

#include "absl/status/statusor.h"
#include "analysis/sweep/request.h"
#include "cli/commands/commands.h"
#include "importers/onnx.h"

namespace spillway::cli {

struct SweepQuestion {
  OnnxOptions onnx;  // Without the dimension that has a list.
  SweepRequest request;
};

absl::StatusOr<SweepQuestion> ToSweepQuestion(const SweepArguments& arguments);

}  // namespace spillway::cli

#endif  // SPILLWAY_CLI_COMMANDS_SWEEP_FLAGS_H_
