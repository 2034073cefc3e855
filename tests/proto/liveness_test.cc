#include "proto/liveness.h"

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/bytes.h"
#include "gtest/gtest.h"
#include "proto/graph.h"
#include "tests/support/events.h"

namespace spillway::by_hand {
namespace {

constexpr TensorId kW(0);
constexpr TensorId kX(1);
constexpr TensorId kA(2);
constexpr TensorId kB(3);
constexpr TensorId kY(4);

Pin PinOf(TensorId tensor, int32_t first, int32_t last) {
  return {tensor, OpIndex(first), OpIndex(last)};
}

// The graph that proto/liveness.h draws. Each size is a different power of two.
Graph Drawn() {
  Graph graph;
  graph.tensors = {{"w", 1 * kAlignment, TensorKind::kParameter},
                   {"x", 2 * kAlignment, TensorKind::kInput, OpIndex(2)},
                   {"a", 4 * kAlignment},
                   {"b", (8 * kAlignment) - 1},
                   {"y", 16 * kAlignment, TensorKind::kOutput}};
  graph.ops = {MakeOp({1}, {2}), MakeOp({2, 0, 2}, {3}), MakeOp({3}, {4}),
               MakeOp({}, {2}),  MakeOp({2, 0}, {0}),    MakeOp({}, {})};
  graph.pins = {PinOf(kB, 2, 4)};
  return graph;
}

// "b2[R" is tensor b at op 2, which starts a pin and reads it. "=" says that it was pinned already.
std::string Spell(std::span<const TensorUse> uses) {
  return absl::StrJoin(uses, " ", [](std::string* out, const TensorUse& use) {
    absl::StrAppend(out, Drawn().tensors[use.tensor].name, use.op,
                    use.pinned_since_last_use ? "=" : "", use.starts_pin ? "[" : "",
                    use.reads ? "R" : "", use.writes ? "W" : "", use.ends_pin ? "]" : "");
  });
}

std::string Ranges(const Graph& graph, TensorId tensor) {
  const Liveness liveness(graph);
  return absl::StrJoin(liveness.RangesOf(tensor), " ", [](std::string* out, LiveRange range) {
    absl::StrAppend(out, range.first, "-", range.last);
  });
}

TEST(LivenessTest, ListsEachTensorsUsesInOrder) {
  const Liveness liveness(Drawn());
  EXPECT_EQ(Spell(liveness.UsesOf(kW)), "w1R w4RW");
  EXPECT_EQ(Spell(liveness.UsesOf(kX)), "x0R");
  EXPECT_EQ(Spell(liveness.UsesOf(kA)), "a0W a1R a3W a4R");
  EXPECT_EQ(Spell(liveness.UsesOf(kB)), "b1W b2[R b4=]");
  EXPECT_EQ(Spell(liveness.UsesOf(kY)), "y2W");
}

TEST(LivenessTest, ListsEachOperandOnceAndBeforeTheEndsOfPins) {
  Graph graph = Drawn();
  graph.pins.push_back(PinOf(kX, 1, 1));
  const Liveness liveness(graph);
  EXPECT_EQ(Spell(liveness.UsesAt(OpIndex(1))), "w1R a1R b1W x1[]");
  EXPECT_EQ(Spell(liveness.OperandsOf(OpIndex(1))), "w1R a1R b1W");
  EXPECT_EQ(Spell(liveness.UsesAt(OpIndex(4))), "w4RW a4R b4=]");
  EXPECT_EQ(Spell(liveness.UsesAt(OpIndex(5))), "");
}

TEST(LivenessTest, GivesTheDrawnRanges) {
  EXPECT_EQ(Ranges(Drawn(), kW), "0-5");
  EXPECT_EQ(Ranges(Drawn(), kX), "0-2");
  EXPECT_EQ(Ranges(Drawn(), kA), "0-1 3-4");
  EXPECT_EQ(Ranges(Drawn(), kB), "1-4");
  EXPECT_EQ(Ranges(Drawn(), kY), "2-5");
  EXPECT_EQ(Liveness(Drawn()).ExtentOf(kA), LiveRange({OpIndex(0), OpIndex(4)}));
}

TEST(LivenessTest, SumsTheAlignedSizesOverTheExtents) {
  std::vector<Bytes> units;
  for (const Bytes bytes : LiveBytes(Drawn())) units.push_back(bytes / kAlignment);
  EXPECT_EQ(units, std::vector<Bytes>({7, 15, 31, 29, 29, 17}));
}

TEST(LivenessTest, AHoldKeepsAValueUpToItsOverwriting) {
  const auto held_until = [](int32_t op) {
    Graph graph = Drawn();
    graph.tensors[kA].held_until = OpIndex(op);
    return Ranges(graph, kA);
  };
  EXPECT_EQ(held_until(0), "0-1 3-4");
  EXPECT_EQ(held_until(2), "0-2 3-4");
  EXPECT_EQ(held_until(3), "0-4");
  EXPECT_EQ(held_until(5), "0-5");
}

TEST(LivenessTest, APinKeepsAValueUnlessItStartsWithTheOverwriting) {
  const auto pinned = [](int32_t first, int32_t last) {
    Graph graph = Drawn();
    graph.pins = {PinOf(kA, first, last)};
    return Ranges(graph, kA);
  };
  EXPECT_EQ(pinned(2, 2), "0-2 3-4");
  EXPECT_EQ(pinned(2, 3), "0-4");
  EXPECT_EQ(pinned(3, 5), "0-1 3-5");
}

TEST(LivenessTest, AnOutputKeepsItsLastValueAndAPersistentTensorEvery) {
  Graph graph = Drawn();
  graph.tensors[kA].kind = TensorKind::kOutput;
  EXPECT_EQ(Ranges(graph, kA), "0-1 3-5");
  graph.tensors[kA].kind = TensorKind::kBuffer;
  EXPECT_EQ(Ranges(graph, kA), "0-5");
}

TEST(LivenessTest, MergesOnlyThePinsOfATensorThatShareAnOp) {
  Graph graph = Drawn();
  graph.pins = {PinOf(kW, 4, 5), PinOf(kB, 2, 4), PinOf(kW, 2, 3), PinOf(kW, 0, 2),
                PinOf(kW, 1, 1)};
  EXPECT_EQ(MergedPins(graph), std::vector({PinOf(kW, 0, 3), PinOf(kB, 2, 4), PinOf(kW, 4, 5)}));
  EXPECT_EQ(Spell(Liveness(graph).UsesOf(kW)), "w0[ w1=R w3=] w4[RW w5=]");
}

TEST(LivenessTest, ATensorWithoutUsesIsNeverLive) {
  Graph graph = Drawn();
  const TensorId unused = graph.tensors.Add({"unused", 1, TensorKind::kParameter, OpIndex(3)});
  EXPECT_EQ(Ranges(graph, unused), "");
  EXPECT_EQ(Liveness(graph).ExtentOf(unused), std::nullopt);
  EXPECT_TRUE(LiveBytes({}).empty());
}

}  // namespace
}  // namespace spillway::by_hand
