#include "c/analysis.h"

#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "c/handles.h"
#include "cli/commands/graph_summary.h"
#include "cli/commands/plan_summary.h"
#include "cli/graph_input.h"
#include "cli/planning_flags.h"
#include "cli/report.h"
#include "cli/report/page.h"
#include "cli/report/trace.h"
#include "cli/sweep/axes.h"
#include "cli/sweep/graph_family.h"
#include "cli/sweep/largest.h"
#include "cli/sweep/request.h"
#include "cli/sweep/sweep.h"
#include "cli/sweep/sweep_tables.h"
#include "planner/bound/certificate.h"
#include "planner/check/footprint.h"
#include "planner/check/simulator.h"
#include "planner/check/verifier.h"
#include "planner/mem_offload_strategy.h"
#include "proto/file.h"
#include "proto/io.h"

struct spillway_answer {
  spillway_answer() = default;
  explicit spillway_answer(const spillway::cli::Report& report,
                           std::vector<spillway::cli::SweepCurve> curves = {},
                           std::optional<double> max_slowdown = std::nullopt)
      : json(report.Json()),
        table(report.Table()),
        csv(report.Csv()),
        curves(std::move(curves)),
        max_slowdown(max_slowdown) {}

  const spillway::cli::SweepCase& source() const { return curves.front().source; }
  const spillway::cli::SweepRow& row() const { return curves.front().rows.front(); }

  std::string json;
  std::string table;
  std::string csv;
  // A graph is one curve without rows, and a plan is one curve of one row.
  std::vector<spillway::cli::SweepCurve> curves;
  std::optional<double> max_slowdown;
};

namespace spillway::cli {
namespace {

using Request = spillway_request;
using Answer = spillway_answer;

std::optional<std::string> Text(const char* text) {
  return text != nullptr ? std::optional<std::string>(text) : std::nullopt;
}

std::vector<std::string> List(const char* const* texts) {
  std::vector<std::string> list;
  for (; texts != nullptr && *texts != nullptr; ++texts) list.emplace_back(*texts);
  return list;
}

std::function<bool()> Cancelled(const Request& request) {
  return [flag = request.cancelled] { return __atomic_load_n(flag, __ATOMIC_RELAXED); };
}

OnnxFlags ToOnnxFlags(const Request& request) {
  return {List(request.dims), List(request.shapes), List(request.trips), request.copy_views};
}

PlanningFlags ToPlanningFlags(const Request& request, PlanningFlags flags = {}) {
  flags.budget = Text(request.budget).value_or(flags.budget);
  flags.hardware = Text(request.hardware).value_or(flags.hardware);
  flags.strategy = Text(request.strategy).value_or(flags.strategy);
  flags.no_recompute = request.no_recompute;
  if (request.effort != nullptr) flags.effort = *request.effort;
  flags.always_offload = List(request.always_offload);
  flags.never_offload = List(request.never_offload);
  flags.host_budget = Text(request.host_budget);
  if (request.use_disk)
    flags.swap_directory = std::string(".");  // Planning asks only whether there is one.
  return flags;
}

absl::StatusOr<SweepRequest> ToSweepRequest(const Request& request) {
  if (request.points < 0 || request.points == 1 || request.points > kMaxSweepPoints) {
    return absl::InvalidArgumentError(absl::StrCat("points must be from 2 to ", kMaxSweepPoints));
  }
  if (request.jobs < 0 || request.jobs > kMaxSweepThreads) {
    return absl::InvalidArgumentError(absl::StrCat("jobs must be from 0 to ", kMaxSweepThreads));
  }
  if (request.budget != nullptr) {
    // To the command, an empty list would mean the default range.
    SPILLWAY_RETURN_IF_ERROR(SplitList("budgets", request.budget).status());
  }
  return SweepRequest{.planning = ToPlanningFlags(request, SweepRequest().planning),
                      .links = Text(request.links),
                      .points = static_cast<int>(request.points),
                      .max_slowdown = Text(request.max_slowdown),
                      .largest = Text(request.largest),
                      .jobs = static_cast<int>(request.jobs)};
}

absl::StatusOr<Hardware> HardwareOf(const Request& request) {
  return FindHardware(ToPlanningFlags(request).hardware);
}

absl::StatusOr<std::shared_ptr<const Graph>> GraphOf(const Request& request) {
  const OnnxFlags flags = ToOnnxFlags(request);
  if (request.subject != nullptr) {
    if (flags.empty()) return request.subject->source().graph;
    return absl::InvalidArgumentError(
        "dims, shapes, trips and copy_views need the path of an .onnx file; a graph's sizes are "
        "fixed");
  }
  SPILLWAY_ASSIGN_OR_RETURN(const Hardware hardware, HardwareOf(request));
  SPILLWAY_ASSIGN_OR_RETURN(Graph graph, LoadGraph(request.path, flags, hardware));
  return std::make_shared<const Graph>(std::move(graph));
}

absl::StatusOr<GraphFamily> FamilyOf(const Request& request) {
  if (request.subject == nullptr) {
    return GraphFamily::Read(request.path, ToOnnxFlags(request), Text(request.largest));
  }
  SPILLWAY_ASSIGN_OR_RETURN(std::shared_ptr<const Graph> graph, GraphOf(request));
  return GraphFamily::Of(std::move(graph));
}

Answer PlanAnswer(const SweepCase& source, const SweepRow& row) {
  return Answer(SummarizePlan(*source.graph, FindPeak(*source.graph).bytes, source.options.hardware,
                              row.plan, row.prediction, row.certificate),
                {{.source = source, .rows = {row}}});
}

absl::StatusOr<Answer> AskGraph(const Request& request) {
  SPILLWAY_ASSIGN_OR_RETURN(const std::shared_ptr<const Graph> graph, GraphOf(request));
  return Answer(SummarizeGraph(*graph), {{.source = {.graph = graph}}});
}

absl::StatusOr<Answer> AskPlan(const Request& request) {
  SweepCase source;
  SPILLWAY_ASSIGN_OR_RETURN(source.graph, GraphOf(request));
  const Graph& graph = *source.graph;
  SPILLWAY_ASSIGN_OR_RETURN(source.options,
                            ToPlanOptions(ToPlanningFlags(request), graph, FindPeak(graph).bytes));
  PlanOptions options = source.options;
  options.progress = [cancelled = Cancelled(request)](double /*done*/) { return !cancelled(); };
  SPILLWAY_ASSIGN_OR_RETURN(const auto strategy, MemOffloadStrategy::Create(graph, options));
  return PlanAnswer(source, {.budget_bytes = options.budget_bytes,
                             .plan = strategy.plan(),
                             .prediction = strategy.prediction(),
                             .certificate = strategy.certificate()});
}

absl::StatusOr<Answer> AskVerify(const Request& request) {
  SweepCase source = request.subject->source();
  PlanOptions& options = source.options;
  SPILLWAY_ASSIGN_OR_RETURN(options.hardware, HardwareOf(request));
  SweepRow row;
  SPILLWAY_ASSIGN_OR_RETURN(row.plan, ReadPlan(request.path));
  SPILLWAY_RETURN_IF_ERROR(InFile(request.path, VerifyPlan(*source.graph, row.plan)));
  row.budget_bytes = row.plan.budget_bytes;
  row.prediction = Simulate(*source.graph, row.plan, options.hardware);
  // The options that made the plan are not in its file, so it is taken to have needed them all.
  options.recompute = row.prediction.recomputed_ops > 0;
  options.use_disk = row.prediction.disk_bytes > 0;
  options.host_budget_bytes = row.plan.host_budget_bytes;
  row.certificate =
      Certify(*source.graph, row.plan, options.hardware, row.prediction, options.recompute);
  return PlanAnswer(source, row);
}

absl::StatusOr<Answer> LargestAnswer(const std::vector<LargestOnMachine>& found,
                                     std::optional<double> max_slowdown) {
  if (found.size() > 1) {
    return absl::InvalidArgumentError("largest takes one budget and one machine, not lists");
  }
  const SweepCurve none = {.rows = {{.status = absl::ResourceExhaustedError("no value fits")}}};
  std::vector<SweepCurve> curves;
  for (const Largest& largest : found.front().found) curves.push_back(largest.point.value_or(none));
  return Answer(TabulateLargest(found, max_slowdown), std::move(curves));
}

absl::StatusOr<Answer> AskSweep(const Request& request) {
  SPILLWAY_ASSIGN_OR_RETURN(const SweepRequest typed, ToSweepRequest(request));
  SPILLWAY_ASSIGN_OR_RETURN(SweepOptions options, ToSweepOptions(typed));
  options.cancelled = Cancelled(request);
  SPILLWAY_ASSIGN_OR_RETURN(const std::vector<Machine> machines, ListMachines(typed));
  SPILLWAY_ASSIGN_OR_RETURN(GraphFamily family, FamilyOf(request));
  if (typed.largest) {
    SPILLWAY_ASSIGN_OR_RETURN(const auto found, SweepForLargest(typed, family, machines, options));
    return LargestAnswer(found, options.max_slowdown);
  }
  SPILLWAY_ASSIGN_OR_RETURN(auto curves, SweepBudgets(typed, family, machines, options));
  const Report report = TabulateSweep(curves, options.max_slowdown);
  return Answer(report, std::move(curves), options.max_slowdown);
}

absl::StatusOr<Answer> AskRow(const Request& request) {
  int64_t index = request.row;
  for (const SweepCurve& curve : request.subject->curves) {
    if (index < std::ssize(curve.rows)) {
      SPILLWAY_RETURN_IF_ERROR(curve.rows[index].status);
      return PlanAnswer(curve.source, curve.rows[index]);
    }
    index -= std::ssize(curve.rows);
  }
  return absl::InternalError("the sweep has no such row");
}

absl::StatusOr<Answer> Done(const absl::Status& status) {
  SPILLWAY_RETURN_IF_ERROR(status);
  return Answer();
}

absl::StatusOr<Answer> AskWriteGraph(const Request& request) {
  return Done(WriteGraph(*request.subject->source().graph, request.path));
}

absl::StatusOr<Answer> AskWritePlan(const Request& request) {
  return Done(WritePlan(request.subject->row().plan, request.path));
}

absl::StatusOr<Answer> AskWriteTrace(const Request& request) {
  const SweepCase& source = request.subject->source();
  return Done(WriteFile(
      request.path,
      RenderPredictedTrace(*source.graph, request.subject->row().plan, source.options.hardware)));
}

absl::StatusOr<Answer> AskWritePlanPage(const Request& request) {
  SPILLWAY_RETURN_IF_ERROR(CheckWritable(request.path));
  SPILLWAY_ASSIGN_OR_RETURN(const std::string page,
                            RenderPlanPage(request.subject->source(), request.subject->row(),
                                           {.cancelled = Cancelled(request)}));
  return Done(WriteFile(request.path, page));
}

absl::StatusOr<Answer> AskWriteSweepPage(const Request& request) {
  const Answer& sweep = *request.subject;
  SPILLWAY_ASSIGN_OR_RETURN(const auto page, RenderSweepPage(sweep.curves, sweep.max_slowdown));
  return Done(WriteFile(request.path, page));
}

spillway_error* Ask(absl::StatusOr<Answer> (*question)(const Request&), const Request& request,
                    Answer*& result) {
  return c::Guard([&]() -> absl::Status {
    SPILLWAY_ASSIGN_OR_RETURN(Answer answer, question(request));
    result = new Answer(std::move(answer));
    return absl::OkStatus();
  });
}

}  // namespace
}  // namespace spillway::cli

#define SPILLWAY_QUESTION(name, function)                                           \
  spillway_error* name(const spillway_request* request, spillway_answer** answer) { \
    return spillway::cli::Ask(spillway::cli::function, *request, *answer);          \
  }

SPILLWAY_QUESTION(spillway_ask_graph, AskGraph)
SPILLWAY_QUESTION(spillway_ask_plan, AskPlan)
SPILLWAY_QUESTION(spillway_ask_verify, AskVerify)
SPILLWAY_QUESTION(spillway_ask_sweep, AskSweep)
SPILLWAY_QUESTION(spillway_ask_row, AskRow)
SPILLWAY_QUESTION(spillway_ask_write_graph, AskWriteGraph)
SPILLWAY_QUESTION(spillway_ask_write_plan, AskWritePlan)
SPILLWAY_QUESTION(spillway_ask_write_trace, AskWriteTrace)
SPILLWAY_QUESTION(spillway_ask_write_plan_page, AskWritePlanPage)
SPILLWAY_QUESTION(spillway_ask_write_sweep_page, AskWriteSweepPage)

const char* spillway_answer_json(const spillway_answer* answer) { return answer->json.c_str(); }
const char* spillway_answer_table(const spillway_answer* answer) { return answer->table.c_str(); }
const char* spillway_answer_csv(const spillway_answer* answer) { return answer->csv.c_str(); }
void spillway_answer_destroy(spillway_answer* answer) { delete answer; }
