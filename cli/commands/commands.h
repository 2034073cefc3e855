// The commands of `spillway`. Each takes its arguments as typed, and prints nothing itself.

#ifndef SPILLWAY_CLI_COMMANDS_COMMANDS_H_
#define SPILLWAY_CLI_COMMANDS_COMMANDS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/graph_input.h"
#include "cli/planning_flags.h"
#include "cli/report.h"
#include "cli/run/calibrate.h"
#include "cli/run/stand_in_run.h"
#include "cli/sweep/request.h"
#include "planner/pack/pack.h"
#include "proto/hardware.h"

namespace spillway::cli {

struct InspectArguments {
  std::string graph_path;
  OnnxFlags onnx;
  std::string hardware = Hardware().name;
};

struct ConvertArguments {
  std::string graph_path;
  OnnxFlags onnx;
  std::string hardware = Hardware().name;
  std::string output_path;
};

struct PlanArguments {
  std::string graph_path;
  OnnxFlags onnx;
  PlanningFlags planning;
  std::optional<std::string> output_path;
  std::optional<std::string> report_path;
  std::optional<std::string> trace_path;
};

struct VerifyArguments {
  std::string graph_path;
  OnnxFlags onnx;
  std::string plan_path;
  std::string hardware = Hardware().name;
};

struct RunArguments {
  std::string graph_path;
  OnnxFlags onnx;
  PlanningFlags planning;
  RunOptions run;  // Its `plan` and `swap_directory` are taken from `planning`.
  std::optional<std::string> trace_path;
};

struct CalibrateArguments {
  CalibrateOptions calibrate;
  std::optional<std::string> output_path;
};

struct SweepArguments : SweepRequest {
  std::string graph_path;
  OnnxFlags onnx;  // One dimension may have a list of values.
  std::optional<std::string> output_path;
  std::optional<std::string> report_path;
};

struct ExplainArguments {
  std::string graph_path;
  OnnxFlags onnx;
  std::optional<std::string> plan_path;
  PlanningFlags planning;  // With a plan file, only the hardware.
  std::vector<std::string> tensors;
  int stalls = 5;
};

struct PresetsArguments {};

struct PackArguments {
  std::string input_path;
  std::string output_path;
  std::optional<std::string> capacity;
  double effort = PackOptions().effort;
};

absl::StatusOr<Report> Execute(const InspectArguments& arguments);
absl::StatusOr<Report> Execute(const ConvertArguments& arguments);
absl::StatusOr<Report> Execute(const PlanArguments& arguments);
absl::StatusOr<Report> Execute(const VerifyArguments& arguments);
absl::StatusOr<Report> Execute(const RunArguments& arguments);
absl::StatusOr<Report> Execute(const CalibrateArguments& arguments);
absl::StatusOr<Report> Execute(const SweepArguments& arguments);
absl::StatusOr<Report> Execute(const ExplainArguments& arguments);
absl::StatusOr<Report> Execute(const PresetsArguments& arguments);
absl::StatusOr<Report> Execute(const PackArguments& arguments);

}  // namespace spillway::cli

#endif  // SPILLWAY_CLI_COMMANDS_COMMANDS_H_
