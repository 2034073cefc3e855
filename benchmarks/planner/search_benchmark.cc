// Plans one graph, and prints what each move of the search gained, as a Markdown table.
//
//   ./bazelw run //benchmarks/planner:search_benchmark -- GRAPH --share=0.25
//       --off=keep_at_stall,add_repeats --set=eviction.refill_chance=0.5,rounds.seed=1
//
// With --list, it prints the parameters instead.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "base/bytes.h"
#include "base/status_macros.h"
#include "base/text.h"
#include "benchmarks/planner/named_parameters.h"
#include "planner/check/footprint.h"
#include "planner/check/simulator.h"
#include "planner/check/verifier.h"
#include "planner/plan_options.h"
#include "planner/search/moves.h"
#include "planner/search/parameters.h"
#include "planner/search/search.h"
#include "planner/search/statistics.h"
#include "proto/graph.h"
#include "proto/io.h"
#include "proto/plan.h"

ABSL_FLAG(double, share, 0.5, "The budget, as a share of the graph's peak");
ABSL_FLAG(int64_t, budget_bytes, 0, "The budget, in place of --share");
ABSL_FLAG(std::string, hardware, "", "A hardware file, in place of an H100 on PCIe 5");
ABSL_FLAG(bool, recompute, true, "Whether ops may run again");
ABSL_FLAG(double, effort, 1, "Scales the work");
ABSL_FLAG(std::vector<std::string>, off, {}, "The moves to switch off");
ABSL_FLAG(std::vector<std::string>, set, {}, "Parameters, each as NAME=VALUE");
ABSL_FLAG(bool, list, false, "Print the parameters, and plan nothing");

namespace spillway::search {
namespace {

std::string_view NameOf(Stage stage) {
  if (stage == Stage::kEviction) return "eviction";
  return stage == Stage::kRecomputation ? "recomputation" : "placement";
}

void Print(const SearchStatistics& statistics) {
  std::cout << "| stage | move | tried | accepted | gained, us | step, us |\n"
               "| --- | --- | ---: | ---: | ---: | ---: |\n";
  for (const StageStatistics& stage : statistics) {
    std::cout << absl::StrFormat("| %s in %s | | | | | %.1f |\n", NameOf(stage.stage),
                                 FormatBytes(stage.budget), stage.first_step_us);
    double step_us = stage.first_step_us;
    for (size_t index = 0; index < kSearchMoveNames.size(); ++index) {
      const MoveStatistics& move = stage.moves[static_cast<SearchMove>(index)];
      if (move.tried == 0) continue;
      step_us -= move.gained_us;
      std::cout << absl::StrFormat("| | %s | %d | %d | %.1f | %.1f |\n", kSearchMoveNames[index],
                                   move.tried, move.accepted, move.gained_us, step_us);
    }
  }
}

absl::Status PlanAndPrint(const std::string& path, const SearchParameters& parameters) {
  SPILLWAY_ASSIGN_OR_RETURN(const Graph graph, ReadGraph(path));
  const double share = absl::GetFlag(FLAGS_share);
  PlanOptions options = {.budget_bytes = absl::GetFlag(FLAGS_budget_bytes),
                         .recompute = absl::GetFlag(FLAGS_recompute),
                         .effort = absl::GetFlag(FLAGS_effort)};
  const bool in_range = share >= 0 && share <= 1 && options.effort >= 0 &&
                        options.effort <= kMaxEffort && options.budget_bytes <= kMaxBytes;
  if (!in_range) return absl::InvalidArgumentError("the budget or the effort is out of range");
  if (options.budget_bytes == 0) {
    options.budget_bytes = static_cast<Bytes>(share * static_cast<double>(FindPeak(graph).bytes));
  }
  if (const std::string file = absl::GetFlag(FLAGS_hardware); !file.empty()) {
    SPILLWAY_ASSIGN_OR_RETURN(options.hardware, ReadHardware(file));
  }
  SPILLWAY_RETURN_IF_ERROR(CheckBudget(graph, options.budget_bytes));

  SearchStatistics statistics;
  const std::clock_t cpu_start = std::clock();
  const auto start = std::chrono::steady_clock::now();
  SPILLWAY_ASSIGN_OR_RETURN(const Plan plan, FindPlan(graph, options, parameters, &statistics));
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  const double cpu_seconds = static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC;
  SPILLWAY_RETURN_IF_ERROR(VerifyPlan(graph, plan));

  Print(statistics);
  const Prediction prediction = Simulate(graph, plan, options.hardware);
  std::cout << absl::StrFormat(
      "\nThe plan's step is %.1f us, of which %.1f are compute. The search took %.2f s, and %.2f s "
      "of CPU time.\n",
      prediction.step_us, prediction.compute_us, elapsed.count(), cpu_seconds);
  return absl::OkStatus();
}

absl::Status Run(const std::vector<char*>& arguments) {
  SearchParameters parameters;
  for (const std::string& setting : absl::GetFlag(FLAGS_set)) {
    SPILLWAY_RETURN_IF_ERROR(SetParameter(setting, parameters));
  }
  for (const std::string& move : absl::GetFlag(FLAGS_off)) {
    SPILLWAY_RETURN_IF_ERROR(SwitchOffMove(move, parameters));
  }
  if (absl::GetFlag(FLAGS_list)) {
    std::cout << ListParameters(parameters);
    return absl::OkStatus();
  }
  if (arguments.size() != 2) {
    return absl::InvalidArgumentError("usage: search_benchmark GRAPH [FLAGS]; --help lists them");
  }
  return PlanAndPrint(arguments[1], parameters);
}

}  // namespace
}  // namespace spillway::search

int main(int argc, char** argv) {
  const absl::Status status = spillway::search::Run(absl::ParseCommandLine(argc, argv));
  if (status.ok()) return 0;
  std::cerr << status.message() << '\n';
  return 2;
}
