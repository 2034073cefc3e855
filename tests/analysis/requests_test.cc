// Sizes, rules and lists, as the front ends pass them on.

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "analysis/planning.h"
#include "analysis/size.h"
#include "analysis/sweep/axes.h"
#include "analysis/sweep/graph_family.h"
#include "analysis/sweep/request.h"
#include "base/bytes.h"
#include "base/option_error.h"
#include "gtest/gtest.h"
#include "planner/plan_options.h"
#include "proto/graph.h"
#include "tests/proto/scratch.h"
#include "tests/support/random_graph.h"

namespace spillway {
namespace {

TEST(ParseSize, ReadsEverySpelling) {
  const std::pair<std::string_view, Bytes> cases[] = {
      {"8589934592", 8 * kGiB},
      {"8GiB", 8 * kGiB},
      {"8gi", 8 * kGiB},
      {" 8 GB ", 8'000'000'000},
      {"1.5g", 3 * kGiB / 2},
      {"1.1GB", 1'100'000'000},
      {"8e9", 8'000'000'000},
      {".5 MiB", kMiB / 2},
      {"0.001k", 1},
      {"2TB", 2'000'000'000'000},
      {"010", 10},
      {"512 B", 512},
      {"0", 0},
      {"1152921504606846975", kMaxBytes - 1},
      {"1024PiB", kMaxBytes},
      {"50%", 500},
      {"12.5 %", 125},
      {"200%", 2002},
  };
  for (const auto& [text, bytes] : cases) {
    EXPECT_EQ(ParseSize(text, 1001).value_or(-1), bytes) << text;
  }
}

TEST(ParseSize, NamesTheTextAndTheCause) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"", "not a size"},        {"GiB", "not a size"},       {"8 gigs", "not a size"},
      {"1,5g", "not a size"},    {"0x10", "not a size"},      {"nan", "not a size"},
      {"-1", "negative"},        {"-5%", "negative"},         {"0.5", "whole number"},
      {"inf", "out of range"},   {"1e99999", "out of range"}, {"1025P", "out of range"},
      {"1e30%", "out of range"},
  };
  for (const auto& [text, cause] : cases) {
    const absl::Status status = ParseSize(text, 1000).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << text;
    EXPECT_TRUE(Mentions(status.message(), {text, cause}));
  }
  EXPECT_FALSE(ParseSize("50%", std::nullopt).ok());
}

TEST(ToPlanOptions, FindsTensorsByNameOrIndex) {
  const Graph graph{.tensors = {{"w"}, {"twin"}, {"twin"}, {"f(a, b)"}, {"0"}, {""}}};
  const auto find = [&](std::vector<std::string> values) -> std::string {
    const absl::StatusOr<PlanOptions> options =
        ToPlanOptions({.never_offload = std::move(values)}, graph);
    if (!options.ok()) return "refused";
    std::string indexes;
    for (const TensorId id : options->never_offload) indexes += std::to_string(id.value());
    return indexes;
  };
  EXPECT_EQ(find({"twin"}), "12");
  EXPECT_EQ(find({"5, w", "w"}), "05");
  EXPECT_EQ(find({"f(a, b)"}), "3");
  EXPECT_EQ(find({"0"}), "4");
  EXPECT_EQ(find({"#0"}), "0");
  for (const char* unknown : {"6", "-1", "W", "w,", ""}) EXPECT_EQ(find({unknown}), "refused");
}

std::string Blamed(const absl::Status& status) {
  const std::optional<OptionFault> fault = FaultOf(status);
  return fault ? OptionName(fault->option) : "nothing";
}

TEST(RequestErrors, CarryTheOptionAndLeaveItsSpellingOut) {
  GraphFamily family = GraphFamily::Of(std::make_shared<const Graph>(RandomGraph(1)));
  const std::pair<absl::Status, std::string_view> cases[] = {
      {ParseBudget("lots").status(), "budget"},
      {ParseBudgets("8,16GiB").status(), "budget"},
      {ParseHostBudgets("1GiB,card").status(), "host_budget"},
      {ParseSlowdown("0.5").status(), "max_slowdown"},
      {OverLinks({Hardware()}, "pcie9").status(), "links"},
      {ToPlanOptions({.always_offload = {"w"}}, {}).status(), "always_offload"},
      {SweepBudgets(family, {.points = 1}, {}).status(), "points"},
      {SweepBudgets(family, {}, {.threads = -1}).status(), "jobs"},
      {SweepBudgets(family, {.budgets = {{WholeCard()}}, .hardware = {{.name = "mine"}}}, {})
           .status(),
       "budget"},
      {SweepBudgets(family, {.dimension = DimensionValues{"batch", {1, 2}}}, {}).status(), "dims"},
      {SweepForLargest(family, "batch", {}, {}).status(), "largest"},
  };
  for (const auto& [status, option] : cases) {
    EXPECT_EQ(Blamed(status), option) << status;
    EXPECT_EQ(status.message().find("--"), std::string::npos) << status;
  }
}

}  // namespace
}  // namespace spillway
