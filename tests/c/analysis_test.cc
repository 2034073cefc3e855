// Sweeps, text and the parts of errors, through the C interface.

#include "spillway/analysis.h"

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "gtest/gtest.h"
#include "spillway/spillway.h"
#include "tests/c/calls.h"
#include "tests/importers/onnx_text.h"
#include "tests/proto/scratch.h"

namespace spillway {
namespace {

class AnalysisTest : public ScratchTest {
 protected:
  void SetUp() override {
    ASSERT_TRUE(Ok(spillway_graph_load("examples/graphs/tiny.json", nullptr, graph.Reset())));
    options.effort = 0;
    // 8 KiB of weights, and for each sample 16 KiB of x, 8 KiB of h and 8 KiB of y.
    model = Put("model.onnx", CompileOnnx(R"(
      g (float[batch, 64, 64] x) => (float[] y) <float[64, 32] w = ["location": "absent"]> {
        h = MatMul(x, w)
        y = Relu(h)
      })"));
  }

  std::vector<spillway_sweep_row> Rows() {
    int32_t count = 0;
    EXPECT_TRUE(Ok(spillway_sweep_get_row_count(sweep, &count)));
    std::vector<spillway_sweep_row> rows(count);
    for (int32_t index = 0; index < count; ++index) {
      EXPECT_TRUE(Ok(spillway_sweep_get_row(sweep, index, &rows[index], sizeof(rows[index]))));
    }
    return rows;
  }

  OwnedGraph graph;
  OwnedPlan plan;
  Owned<spillway_sweep, spillway_sweep_destroy> sweep;
  spillway_sweep_options options = Defaults(spillway_sweep_options_init);
  std::string model;
};

TEST_F(AnalysisTest, ARowHasItsPlanOrSaysWhyNot) {
  options.budgets = "1KiB,24MiB";
  ASSERT_TRUE(Ok(spillway_sweep_graph(graph, &options, sweep.Reset())));
  const std::vector<spillway_sweep_row> rows = Rows();
  ASSERT_EQ(rows.size(), 2);
  EXPECT_TRUE(std::isnan(rows[0].step_us));
  EXPECT_TRUE(Fails(spillway_sweep_get_plan(sweep, 0, plan.Reset()), SPILLWAY_RESOURCE_EXHAUSTED,
                    rows[0].error));
  EXPECT_TRUE(Invalid(spillway_sweep_get_plan(sweep, 2, plan.Reset()), "no row 2"));
  EXPECT_STREQ(rows[1].error, "");

  const double step_us = rows[1].step_us;
  ASSERT_TRUE(Ok(spillway_sweep_get_plan(sweep, 1, plan.Reset())));
  sweep.Reset();
  EXPECT_TRUE(Ok(spillway_plan_verify(plan, graph)));
  spillway_prediction prediction;
  ASSERT_TRUE(Ok(spillway_plan_predict(plan, &prediction, sizeof(prediction))));
  EXPECT_EQ(prediction.step_us, step_us);
  EXPECT_EQ(prediction.budget_bytes, 24 * kMiB);

  char* text = nullptr;
  EXPECT_TRUE(Invalid(spillway_plan_print(plan, 3, &text), "'format'"));
  EXPECT_TRUE(Invalid(spillway_plan_print(plan, SPILLWAY_FORMAT_CSV, &text), "no rows"));
  ASSERT_TRUE(Ok(spillway_plan_print(plan, SPILLWAY_FORMAT_JSON, &text)));
  EXPECT_TRUE(Mentions(text, {R"("budget_bytes": 25165824)"}));
  spillway_text_destroy(text);
}

TEST_F(AnalysisTest, SweepsAndSearchesADimension) {
  options.budgets = "1MiB";
  ASSERT_TRUE(Ok(spillway_sweep_largest(model.c_str(), "batch", &options, sweep.Reset())));
  EXPECT_EQ(Rows().back().answer, SPILLWAY_ANSWER_LARGEST_AT_ALL);
  EXPECT_EQ(Rows().back().dimension_value, 42);
  EXPECT_TRUE(Invalid(spillway_sweep_save_report(sweep, Path("page.html").c_str()), "no report"));

  const int64_t batches[] = {1, 4};
  options.dimension_values = batches;
  options.dimension_value_count = 2;
  EXPECT_TRUE(
      Invalid(spillway_sweep_file(model.c_str(), &options, sweep.Reset()), "'dimension' is null"));
  options.dimension = "batch";
  ASSERT_TRUE(Ok(spillway_sweep_file(model.c_str(), &options, sweep.Reset())));
  EXPECT_EQ(Rows().at(1).peak_bytes, 104 * kKiB);
  EXPECT_TRUE(Invalid(spillway_sweep_graph(graph, &options, sweep.Reset()), "sizes are fixed"));
}

TEST_F(AnalysisTest, StopsWhenProgressSaysSo) {
  spillway_plan_options planning = Defaults(spillway_plan_options_init);
  int calls = 0;
  planning.progress = [](void* count, double /*done*/) { return ++*static_cast<int*>(count) < 3; };
  planning.progress_context = &calls;
  options.planning = &planning;
  options.jobs = 2;
  EXPECT_TRUE(Fails(spillway_sweep_graph(graph, &options, sweep.Reset()), SPILLWAY_CANCELLED));
  EXPECT_EQ(calls, 3);
}

TEST_F(AnalysisTest, AnErrorGivesItsOptionApart) {
  Owned<spillway_error, spillway_error_destroy> error;
  spillway_fault fault;
  options.host_budgets = "lots";
  *error.Reset() = spillway_sweep_graph(graph, &options, sweep.Reset());
  spillway_error_get_fault(error, &fault, sizeof(fault));
  EXPECT_STREQ(fault.option, "host_budget");
  EXPECT_EQ(spillway_error_message(error), std::string("host_budget: ") + fault.cause);

  *error.Reset() = spillway_graph_load(model.c_str(), nullptr, graph.Reset());
  spillway_error_get_fault(error, &fault, sizeof(fault));
  ASSERT_EQ(fault.missing_count, 1);
  EXPECT_STREQ(fault.missing[0].option, "dims");
  EXPECT_STREQ(fault.missing[0].name, "batch");

  spillway_error_get_fault(nullptr, &fault, sizeof(fault));
  EXPECT_EQ(fault.option, nullptr);
}

}  // namespace
}  // namespace spillway
