// What lies behind the pictures. page_test.py tests the page itself, in a browser.

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "analysis/planning.h"
#include "analysis/sweep/sweep.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/struct.pb.h"
#include "gtest/gtest.h"
#include "planner/check/dependencies.h"
#include "planner/check/footprint.h"
#include "planner/check/simulator.h"
#include "planner/check/verifier.h"
#include "report/page.h"
#include "report/timeline.h"
#include "report/trace.h"
#include "stand_in/run.h"
#include "tests/support/events.h"
#include "tests/support/random_graph.h"
#include "tests/support/random_plan.h"

namespace spillway {
namespace {

using google::protobuf::Value;

const Value& At(const Value& object, const std::string& key) {
  return object.struct_value().fields().at(key);
}
double Number(const Value& object, const std::string& key) {
  return At(object, key).number_value();
}
std::string Text(const Value& object, const std::string& key) {
  return At(object, key).string_value();
}

// The parser refuses invalid UTF-8.
Value Parse(std::string_view json) {
  Value value;
  EXPECT_EQ(google::protobuf::json::JsonStringToMessage(json, &value), absl::OkStatus());
  return value;
}

std::vector<Value> EventsOf(const Value& trace, std::string_view phase) {
  std::vector<Value> events;
  for (const Value& event : At(trace, "traceEvents").list_value().values()) {
    if (Text(event, "ph") == phase) events.push_back(event);
  }
  return events;
}

Value DataOf(const std::string& page) {
  const std::vector<std::string_view> parts = absl::StrSplit(page, R"(id="data">)");
  EXPECT_EQ(parts.size(), 2);
  return Parse(parts.back().substr(0, parts.back().find('<')));
}

TEST(StaysTest, ARangeIsTakenUntilItsStoreHasEnded) {
  using namespace by_hand;  // NOLINT(google-build-using-namespace)
  const Graph graph = {.tensors = {{"a", 1000}, {"b", 1000}},
                       .ops = {MakeOp({}, {0}, 10), MakeOp({}, {1}, 10), MakeOp({0}, {}, 10)}};
  const Plan plan = {.budget_bytes = 1024,
                     .events = {Malloc(0, 0), Compute(0), Out(0), Free(0), Malloc(1, 0), Compute(1),
                                Free(1), Malloc(0, 0), In(0), Compute(2), Free(0)}};
  ASSERT_EQ(VerifyPlan(graph, plan), absl::OkStatus());
  const Hardware hardware = {.h2d_bytes_per_s = 1e9, .d2h_bytes_per_s = 1e9, .copy_latency_us = 4};
  const std::vector<Stay> expected = {{TensorId(0), 0, 1024, 0, 15, EventIndex(1)},
                                      {TensorId(1), 0, 1024, 15, 25, EventIndex(5)},
                                      {TensorId(0), 0, 1024, 25, 40, EventIndex(8)}};
  EXPECT_EQ(FindStays(graph, plan, SimulateTimeline(graph, plan, hardware)), expected);
}

TEST(StaysTest, NeverOverlapAndCoverEveryOperand) {
  constexpr double kRounding = 1e-6;
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = RandomGraph(seed, WithEveryFeature());
    const Plan plan = RandomPlan(seed, graph, {.disk = 0.3});
    const Timeline times = SimulateTimeline(graph, plan, {});
    const std::vector<Stay> stays = FindStays(graph, plan, times);
    for (const Stay& one : stays) {
      const auto overlaps = [&](const Stay& other) {
        return &other != &one && one.offset < other.offset + other.bytes &&
               other.offset < one.offset + one.bytes && one.start_us + kRounding < other.end_us &&
               other.start_us + kRounding < one.end_us;
      };
      ASSERT_TRUE(std::ranges::none_of(stays, overlaps)) << one.tensor.value();
    }
    for (const EventIndex index : plan.events.ids()) {
      if (plan.events[index].type != EventType::kCompute) continue;
      for (const TensorId id : graph.ops[plan.events[index].op].reads) {
        const auto covers = [&](const Stay& stay) {
          return stay.tensor == id && stay.start_us <= times[index].start_us + kRounding &&
                 times[index].end_us <= stay.end_us + kRounding;
        };
        ASSERT_TRUE(graph.tensors[id].bytes == 0 || std::ranges::any_of(stays, covers));
      }
    }
  }
}

class TraceTest : public testing::Test {
 protected:
  const Graph graph_ = RandomGraph(3, {.ops = 40});
  const Plan plan_ = RandomPlan(3, graph_, {.disk = 0.3});
  const Value trace_ =
      Parse(RenderTrace(graph_, plan_, SimulateTimeline(graph_, plan_, {}), "predicted"));
};

TEST_F(TraceTest, EachQueueIsATrackOfSlicesThatDoNotOverlap) {
  std::map<double, std::string> names;
  for (const Value& event : EventsOf(trace_, "M")) {
    if (Text(event, "name") != "thread_name") continue;
    names[Number(event, "tid")] = Text(At(event, "args"), "name");
  }
  ASSERT_EQ(names.size(), kQueues.size());
  std::map<std::string, double> busy_us;
  std::map<std::string, double> end_us;
  for (const Value& slice : EventsOf(trace_, "X")) {
    const std::string& track = names.at(Number(slice, "tid"));
    EXPECT_GE(Number(slice, "ts"), end_us[track] - 1e-6);
    end_us[track] = Number(slice, "ts") + Number(slice, "dur");
    busy_us[track] += Number(slice, "dur");
  }
  const Prediction prediction = Simulate(graph_, plan_, {});
  for (const Queue queue : kQueues) {
    EXPECT_NEAR(busy_us[std::string(QueueName(queue))], prediction.busy_us[queue], 0.1);
  }
}

TEST_F(TraceTest, EachWaitIsAnArrowForwardInTimeBetweenTwoTracks) {
  const Dependencies dependencies(graph_, plan_);
  size_t waits = 0;
  for (const EventIndex index : plan_.events.ids()) {
    waits += std::ranges::count(dependencies.WaitsOf(index), false, &Wait::previous_step);
  }
  const std::vector<Value> tails = EventsOf(trace_, "s");
  const std::vector<Value> heads = EventsOf(trace_, "f");
  ASSERT_GT(waits, 20);
  ASSERT_EQ(tails.size(), waits);
  ASSERT_EQ(heads.size(), waits);
  for (size_t arrow = 0; arrow < waits; ++arrow) {
    EXPECT_EQ(Number(tails[arrow], "id"), Number(heads[arrow], "id"));
    EXPECT_NE(Number(tails[arrow], "tid"), Number(heads[arrow], "tid"));
    EXPECT_LE(Number(tails[arrow], "ts"), Number(heads[arrow], "ts"));
  }
}

TEST(TraceOfPartsTest, ACopyShowsTheBytesThatItCopies) {
  const Graph graph = RandomGraph(3, {.ops = 40, .training = true, .parts = 1});
  const Plan plan = RandomPlan(3, graph);
  const Value trace = Parse(RenderTrace(graph, plan, SimulateTimeline(graph, plan, {}), ""));
  double shown = 0;
  for (const Value& slice : EventsOf(trace, "X")) {
    const Value& arguments = At(slice, "args");
    if (arguments.struct_value().fields().contains("bytes")) shown += Number(arguments, "bytes");
  }
  const Prediction step = Simulate(graph, plan, {});
  EXPECT_EQ(shown, static_cast<double>(step.h2d_bytes + step.d2h_bytes + step.moved_bytes));
}

TEST_F(TraceTest, MemoryStaysWithinTheBudget) {
  double most = 0;
  for (const Value& counter : EventsOf(trace_, "C")) {
    if (Text(counter, "name") != "device memory") continue;
    EXPECT_GE(Number(At(counter, "args"), "bytes"), 0);
    most = std::max(most, Number(At(counter, "args"), "bytes"));
  }
  EXPECT_GE(most, FindLeastBudget(graph_).bytes);
  EXPECT_LE(most, plan_.budget_bytes);
}

// A loaded machine only makes things longer, so all that is checked here are least times and order.
TEST(MeasuredStepTest, EventsTakeTheirTimeAndFollowTheirWaits) {
  const Graph graph = RandomGraph(5, {.ops = 30, .training = true, .max_op_time_us = 200});
  for (const bool disk : {false, true}) {
    SCOPED_TRACE(disk);
    RunOptions options = {.steps = 2, .swap_directory = testing::TempDir(), .trace = true};
    options.plan = {
        .budget_bytes = std::max(FindPeak(graph).bytes / 2, FindLeastBudget(graph).bytes),
        .effort = 0,
        .host_budget_bytes = disk ? std::optional<Bytes>(0) : std::nullopt,
        .use_disk = disk};
    const auto result = RunWithStandIns(graph, options);
    ASSERT_EQ(result.status(), absl::OkStatus());
    const auto& [ran, plan, times] = *result->last_step;
    ASSERT_EQ(VerifyPlan(ran, plan), absl::OkStatus());
    const Dependencies dependencies(ran, plan);
    PerQueue<double> busy_us;
    for (const Task& task : FindTasks(plan)) {
      const EventTime& time = times[task.event];
      EXPECT_LE(time.start_us, time.end_us);
      busy_us[task.queue] += time.end_us - time.start_us;
      for (const Wait& wait : dependencies.WaitsOf(task.event)) {
        // File I/O is timed by another clock, whose reading can come late.
        if (disk || wait.previous_step) continue;
        EXPECT_LE(times[wait.event].end_us, time.start_us);
      }
    }
    EXPECT_GE(busy_us[Queue::kCompute], 0.99 * result->compute_us);
    EXPECT_GT(busy_us[disk ? Queue::kDiskRead : Queue::kHostToDevice], 0);
    EXPECT_GT(busy_us[disk ? Queue::kDiskWrite : Queue::kDeviceToHost], 0);
  }
}

TEST(ReportNamesTest, MarkupAndInvalidUtf8StayText) {
  const std::string name = "</script><!--\"\\\n\xc3\xa9\xff\xe2\x82";
  const std::string shown = "</script><!--\"\\\né\ufffd\ufffd";
  Graph graph = RandomGraph(1);
  graph.name = graph.description = name;
  for (Tensor& tensor : graph.tensors) tensor.name = name;
  for (Op& op : graph.ops) op.name = name;
  const PlanOptions options = {
      .budget_bytes = FindPeak(graph).bytes * 3 / 4, .hardware = {.name = name}, .effort = 0};
  const auto result = MakePlan(std::make_shared<const Graph>(graph), options);
  ASSERT_EQ(result.status(), absl::OkStatus());

  const auto page = RenderPlanPage(*result, {});
  ASSERT_EQ(page.status(), absl::OkStatus());
  EXPECT_EQ(Text(DataOf(*page), "name"), shown);
  EXPECT_FALSE(absl::StrContains(*page, "<!--"));

  const Plan& plan = result->plan;
  const Value trace = Parse(RenderTrace(graph, plan, SimulateTimeline(graph, plan, {}), name));
  for (const Value& slice : EventsOf(trace, "X")) EXPECT_TRUE(Text(slice, "name").ends_with(shown));
}

TEST(SweepPageTest, DrawsThePlanThatAnswersTheQuestion) {
  const auto graph = std::make_shared<const Graph>(RandomGraph(2, {.ops = 40, .training = true}));
  const Bytes peak = FindPeak(*graph).bytes;
  const auto sweep = [&](const std::vector<Bytes>& budgets) {
    return *Sweep({{.graph = graph, .options = {.effort = 0}, .budgets = budgets}}, {.threads = 1});
  };
  const std::vector<SweepCurve> curves = sweep({0, peak * 3 / 4, 2 * peak});
  const Value nearest = DataOf(*RenderSweepPage(curves, std::nullopt));
  EXPECT_EQ(Number(At(nearest, "plan"), "budget"), peak * 3 / 4);
  EXPECT_EQ(At(At(nearest, "curves").list_value().values(0), "points").list_value().values_size(),
            2);

  const double fastest = curves[0].rows.back().slowdown();
  ASSERT_FALSE(curves[0].rows[1].Meets(fastest));
  EXPECT_EQ(Number(At(DataOf(*RenderSweepPage(curves, fastest)), "plan"), "budget"), 2 * peak);

  EXPECT_TRUE(absl::IsResourceExhausted(RenderSweepPage(sweep({0}), std::nullopt).status()));
}

}  // namespace
}  // namespace spillway
