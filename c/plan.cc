// Hardware, budgets and plans.

#include "proto/plan.h"

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <limits>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "analysis/hardware_names.h"
#include "analysis/planning.h"
#include "analysis/size.h"
#include "base/bytes.h"
#include "base/option_error.h"
#include "base/status_macros.h"
#include "c/handles.h"
#include "c/spillway.h"
#include "offload/measure_hardware.h"
#include "planner/bound/certificate.h"
#include "planner/check/footprint.h"
#include "planner/check/simulator.h"
#include "planner/check/verifier.h"
#include "planner/plan_options.h"
#include "proto/cost_model.h"
#include "proto/graph.h"
#include "proto/hardware.h"
#include "proto/io.h"
#include "proto/presets.h"

namespace spillway::c {
namespace {

static_assert(SPILLWAY_STRATEGY_SPAN == static_cast<int>(Strategy::kSpan));

absl::Status Give(absl::StatusOr<Hardware> made, spillway_hardware** hardware) {
  SPILLWAY_RETURN_IF_ERROR(made.status());
  *hardware = new spillway_hardware{*std::move(made)};
  return absl::OkStatus();
}

absl::Status Give(absl::StatusOr<PlanResult> made, bool was_loaded, spillway_plan** plan) {
  SPILLWAY_RETURN_IF_ERROR(made.status());
  *plan = new spillway_plan{*std::move(made), was_loaded};
  return absl::OkStatus();
}

}  // namespace

const Hardware& HardwareOrDefault(const spillway_hardware* hardware) {
  static const Hardware* const kDefault = new Hardware;
  return hardware == nullptr ? *kDefault : hardware->hardware;
}

Hardware HardwareFor(const spillway_hardware* hardware, const Graph& graph) {
  return hardware == nullptr ? HardwareOf(graph) : hardware->hardware;
}

double ExpectedErrorOrNan(const Graph& graph) {
  return ExpectedError(graph).value_or(std::numeric_limits<double>::quiet_NaN());
}

absl::StatusOr<PlanRules> ToPlanRules(const spillway_plan_options* given) {
  SPILLWAY_ASSIGN_OR_RETURN(const auto from, ReadOptions(given, spillway_plan_options_init));
  PlanRules rules{.recompute = from.recompute,
                  .effort = from.effort,
                  .use_disk = from.use_disk,
                  .drains_between_steps = from.drains_between_steps != 0};
  SPILLWAY_ASSIGN_OR_RETURN(rules.strategy, ToEnum("strategy", from.strategy, Strategy::kSpan));
  SPILLWAY_ASSIGN_OR_RETURN(rules.always_offload, ToStrings("always_offload", from.always_offload,
                                                            from.always_offload_count));
  SPILLWAY_ASSIGN_OR_RETURN(rules.never_offload, ToStrings("never_offload", from.never_offload,
                                                           from.never_offload_count));
  return rules;
}

absl::StatusOr<PlanOptions> ToPlanOptions(const spillway_plan_options* given, const Graph& graph) {
  SPILLWAY_ASSIGN_OR_RETURN(const auto from, ReadOptions(given, spillway_plan_options_init));
  SPILLWAY_ASSIGN_OR_RETURN(const PlanRules rules, ToPlanRules(&from));
  SPILLWAY_ASSIGN_OR_RETURN(PlanOptions options, spillway::ToPlanOptions(rules, graph));
  options.budget_bytes = IfSet(from.budget_bytes).value_or(0);
  options.host_budget_bytes = IfSet(from.host_budget_bytes);
  options.hardware = HardwareFor(from.hardware, graph);
  if (from.progress != nullptr) {
    options.progress = [from](double done) { return from.progress(from.progress_context, done); };
  }
  return options;
}

extern "C" {

spillway_error* spillway_hardware_load(const char* preset_or_path, spillway_hardware** hardware) {
  return Guard([&] {
    SPILLWAY_REQUIRE(preset_or_path, hardware);
    return Give(FindHardware(preset_or_path), hardware);
  });
}

spillway_error* spillway_hardware_measure(spillway_device* device, const char* swap_directory,
                                          spillway_hardware** hardware) {
  return Guard([&] {
    SPILLWAY_REQUIRE(device, hardware);
    MeasureOptions options;
    if (swap_directory != nullptr) options.swap_file = {.directory = swap_directory};
    return Give(MeasureHardware(*device->device, options), hardware);
  });
}

spillway_error* spillway_hardware_save(const spillway_hardware* hardware, const char* path) {
  return Guard([&] {
    SPILLWAY_REQUIRE(path);
    return WriteHardware(HardwareOrDefault(hardware), path);
  });
}

spillway_error* spillway_hardware_get_info(const spillway_hardware* hardware,
                                           spillway_hardware_info* info, size_t size) {
  return Guard([&] {
    SPILLWAY_REQUIRE(info);
    const Hardware& speeds = HardwareOrDefault(hardware);
    const CardPreset* card = CardOf(speeds);
    return Fill(
        info, size,
        {.name = speeds.name.c_str(),
         .h2d_bytes_per_s = speeds.h2d_bytes_per_s,
         .d2h_bytes_per_s = speeds.d2h_bytes_per_s,
         .move_bytes_per_s = speeds.move_bytes_per_s,
         .copy_latency_us = speeds.copy_latency_us,
         .disk_read_bytes_per_s = speeds.disk_read_bytes_per_s,
         .disk_write_bytes_per_s = speeds.disk_write_bytes_per_s,
         .disk_latency_us = speeds.disk_latency_us,
         .flops_per_s = speeds.flops_per_s,
         .memory_bytes_per_s = speeds.memory_bytes_per_s,
         .bfloat16_flops_per_s = speeds.bfloat16_flops_per_s,
         .tf32_flops_per_s = speeds.tf32_flops_per_s,
         .float32_flops_per_s = speeds.float32_flops_per_s,
         .float64_flops_per_s = speeds.float64_flops_per_s,
         .int8_flops_per_s = speeds.int8_flops_per_s,
         .float8_flops_per_s = speeds.float8_flops_per_s,
         .card = card != nullptr ? card->name.data() : "",  // NOLINT(*-data-usage): a literal.
         .memory_bytes = card != nullptr ? card->memory_bytes : 0});
  });
}

void spillway_hardware_destroy(spillway_hardware* hardware) { delete hardware; }

spillway_error* spillway_size_parse(const char* text, int64_t whole_bytes, int64_t* bytes) {
  return Guard([&] {
    SPILLWAY_REQUIRE(text, bytes);
    const std::optional<Bytes> whole = IfSet(whole_bytes);
    if (whole.value_or(0) < 0) return absl::InvalidArgumentError("'whole_bytes' is negative");
    SPILLWAY_ASSIGN_OR_RETURN(*bytes, ParseSize(text, whole));
    return absl::OkStatus();
  });
}

spillway_error* spillway_budget_parse(const char* text, const spillway_graph* graph,
                                      const spillway_hardware* hardware, int64_t* bytes) {
  return Guard([&] {
    SPILLWAY_REQUIRE(text, bytes);
    std::optional<Bytes> peak;
    if (graph != nullptr) peak = FindPeak(*graph->graph).bytes;
    SPILLWAY_ASSIGN_OR_RETURN(const Budget budget, ParseBudget(text));
    const Hardware machine =
        graph != nullptr ? HardwareFor(hardware, *graph->graph) : HardwareOrDefault(hardware);
    SPILLWAY_ASSIGN_OR_RETURN(*bytes, ForOption(Option::kBudget, BytesOf(budget, machine, peak)));
    return absl::OkStatus();
  });
}

void spillway_plan_options_init(spillway_plan_options* options, size_t size) {
  InitOptions(options, size,
              {.budget_bytes = SPILLWAY_UNSET,
               .host_budget_bytes = SPILLWAY_UNSET,
               .effort = 1,
               .recompute = true});
}

spillway_error* spillway_plan_create(const spillway_graph* graph,
                                     const spillway_plan_options* options, spillway_plan** plan) {
  return Guard([&] {
    SPILLWAY_REQUIRE(graph, options, plan);
    SPILLWAY_ASSIGN_OR_RETURN(const auto given, ReadOptions(options, spillway_plan_options_init));
    if (!IfSet(given.budget_bytes)) return absl::InvalidArgumentError("'budget_bytes' is not set");
    SPILLWAY_ASSIGN_OR_RETURN(PlanOptions planning, ToPlanOptions(&given, *graph->graph));
    return Give(MakePlan(graph->graph, std::move(planning)), /*was_loaded=*/false, plan);
  });
}

spillway_error* spillway_plan_load(const char* path, const spillway_graph* graph,
                                   const spillway_hardware* hardware, spillway_plan** plan) {
  return Guard([&] {
    SPILLWAY_REQUIRE(path, graph, plan);
    return Give(LoadPlan(graph->graph, path, HardwareFor(hardware, *graph->graph)),
                /*was_loaded=*/true, plan);
  });
}

spillway_error* spillway_plan_save(const spillway_plan* plan, const char* path) {
  return Guard([&] {
    SPILLWAY_REQUIRE(plan, path);
    return WritePlan(plan->plan(), path);
  });
}

spillway_error* spillway_plan_verify(const spillway_plan* plan, const spillway_graph* graph) {
  return Guard([&] {
    SPILLWAY_REQUIRE(plan, graph);
    return VerifyPlan(*graph->graph, plan->plan());
  });
}

spillway_error* spillway_plan_predict(const spillway_plan* plan, spillway_prediction* prediction,
                                      size_t size) {
  return Guard([&] {
    SPILLWAY_REQUIRE(plan, prediction);
    const Graph& graph = *plan->result.graph;
    const Prediction& step = plan->result.prediction;
    const Certificate& certificate = plan->result.certificate;
    return Fill(prediction, size,
                {.step_us = step.step_us,
                 .compute_us = step.compute_us,
                 .recompute_us = step.recompute_us,
                 .move_us = step.move_us,
                 .stall_us = step.stall_us,
                 .recomputed_ops = step.recomputed_ops,
                 .h2d_bytes = step.h2d_bytes,
                 .d2h_bytes = step.d2h_bytes,
                 .disk_read_bytes = step.disk_read_bytes,
                 .disk_write_bytes = step.disk_write_bytes,
                 .moved_bytes = step.moved_bytes,
                 .budget_bytes = plan->plan().budget_bytes,
                 .arena_bytes = step.arena_bytes,
                 .host_bytes = step.host_bytes,
                 .disk_bytes = step.disk_bytes,
                 .bound_us = certificate.bound_us,
                 .swap_only_bound_us = certificate.swap_only_bound_us,
                 .gap = certificate.gap,
                 .hardware = plan->result.options.hardware.name.c_str(),
                 .limit = LimitName(certificate.limit).data(),  // NOLINT(*-data-usage): a literal.
                 .events = std::ssize(plan->plan().events),
                 .bound_allows_recomputation = certificate.with_recomputation,
                 .bound_assumes_order = certificate.assumes_plan_order,
                 .launch_us = step.launch_us,
                 .expected_error = ExpectedErrorOrNan(graph),
                 .measured_elsewhere = IsMeasuredElsewhere(graph, plan->result.options.hardware)});
  });
}

void spillway_plan_destroy(spillway_plan* plan) { delete plan; }

}  // extern "C"
}  // namespace spillway::c
