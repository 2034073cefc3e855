#include "report/trace.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/bytes.h"
#include "planner/check/copied_bytes.h"
#include "planner/check/dependencies.h"
#include "planner/check/simulator.h"
#include "proto/slices.h"
#include "report/json.h"
#include "report/kind_names.h"

namespace spillway {
namespace {

// Viewers count in nanoseconds. If starts and lengths were rounded apart, slices that touch would
// overlap, and be drawn one inside the other.
double Nanoseconds(double microseconds) { return std::round(1000 * microseconds); }

double Stamp(double nanoseconds) { return nanoseconds / 1000; }

// Thread 0 stands for the idle task, and thread 1 would be the process's main thread.
int TrackOf(Queue queue) { return static_cast<int>(queue) + 2; }

class TraceWriter {
 public:
  TraceWriter(const Graph& graph, const Plan& plan, const Timeline& times)
      : graph_(graph), plan_(plan), times_(times), tasks_(FindTasks(plan)) {}

  std::string Render(std::string_view source) {
    const std::string title = absl::StrCat(graph_.name, graph_.name.empty() ? "" : ", ", source);
    Add("M", "process_name", {{"args", {{"name", title}}}});
    AddTracks();
    for (const Task& task : tasks_) AddSlice(task);
    AddWaits();
    AddCounters();
    return absl::StrCat(R"({"displayTimeUnit":"ms","otherData":)", Serialize({{"times", source}}),
                        ",\"traceEvents\":[\n", absl::StrJoin(events_, ",\n"), "\n]}\n");
  }

 private:
  // Each event becomes text at once: as a tree, a long step's millions would take gigabytes.
  void Add(std::string_view phase, std::string_view name, const Json& members) {
    Json event = {{"ph", phase}, {"pid", 1}, {"name", name}};
    event.update(members);
    events_.push_back(Serialize(event));
  }

  void AddTracks() {
    for (const Queue queue : kQueues) {
      if (std::ranges::find(tasks_, queue, &Task::queue) == tasks_.end()) continue;
      const int track = TrackOf(queue);
      Add("M", "thread_name", {{"tid", track}, {"args", {{"name", QueueName(queue)}}}});
      Add("M", "thread_sort_index", {{"tid", track}, {"args", {{"sort_index", track}}}});
    }
  }

  void AddSlice(const Task& task) {
    const PlanEvent& event = plan_.events[task.event];
    const std::string_view action = kActionNames[static_cast<size_t>(task.action)];
    std::string name;
    Json arguments;
    if (event.type == EventType::kCompute) {
      name = graph_.ops[event.op].name;
      if (name.empty()) name = absl::StrCat("op ", event.op);
      arguments = {{"op", event.op.value()}};
    } else {
      const Tensor& tensor = graph_.tensors[event.tensor];
      name = tensor.name.empty() ? absl::StrCat("tensor ", event.tensor) : tensor.name;
      arguments = {{"tensor", event.tensor.value()},
                   {"bytes", CopiedBytes(graph_, event)},
                   {"kind", KindName(tensor.kind)}};
    }
    const double start = Nanoseconds(times_[task.event].start_us);
    Add("X", task.action == Action::kOp ? name : absl::StrCat(action, " ", name),
        {{"cat", action},
         {"tid", TrackOf(task.queue)},
         {"ts", Stamp(start)},
         {"dur", Stamp(Nanoseconds(times_[task.event].end_us) - start)},
         {"args", arguments}});
  }

  // An arrow's end belongs to the slice that encloses it. It leaves one slice just before that ends
  // and enters the other just after that starts, where no neighbour can claim it.
  void AddWaits() {
    int64_t arrows = 0;
    const auto inside = [&](EventIndex event, double near_us) {
      const double start = Nanoseconds(times_[event].start_us);
      const double end = Nanoseconds(times_[event].end_us);
      const double at = std::max(start, std::min(Nanoseconds(near_us) + 1, end - 1));
      return Json{{"cat", "wait"},
                  {"id", arrows},
                  {"tid", TrackOf(*QueueOf(plan_.events[event]))},
                  {"ts", Stamp(at)}};
    };
    const Dependencies dependencies(graph_, plan_);
    for (const Task& task : tasks_) {
      for (const Wait& wait : dependencies.WaitsOf(task.event)) {
        if (wait.previous_step) continue;
        ++arrows;
        // A measured end may be noticed only after the waiting event has begun.
        const double start_us = times_[task.event].start_us;
        Add("s", "wait", inside(wait.event, start_us - 0.001));
        Json head = inside(task.event, start_us);
        head["bp"] = "e";
        Add("f", "wait", head);
      }
    }
  }

  void AddCounter(std::string_view name, const std::map<double, Bytes>& changes) {
    Bytes level = 0;
    for (const auto& [time, change] : changes) {
      if (change == 0) continue;
      level += change;
      Add("C", name, {{"ts", Stamp(time)}, {"args", {{"bytes", level}}}});
    }
  }

  void AddCounters() {
    std::map<double, Bytes> total;
    std::map<TensorKind, std::map<double, Bytes>> by_kind;
    for (const Stay& stay : FindStays(graph_, plan_, times_)) {
      for (auto* const changes : {&total, &by_kind[graph_.tensors[stay.tensor].kind]}) {
        (*changes)[Nanoseconds(stay.start_us)] += stay.bytes;
        (*changes)[Nanoseconds(stay.end_us)] -= stay.bytes;
      }
    }
    AddCounter("budget", {{0, plan_.budget_bytes}});
    AddCounter("device memory", total);
    for (const auto& [kind, changes] : by_kind) {
      AddCounter(absl::StrCat("device memory: ", KindName(kind)), changes);
    }
  }

  const Graph& graph_;
  const Plan& plan_;
  const Timeline& times_;
  const std::vector<Task> tasks_;
  std::vector<std::string> events_;
};

}  // namespace

std::string RenderTrace(const Graph& graph, const Plan& plan, const Timeline& times,
                        std::string_view source) {
  return TraceWriter(*PlannedGraph(graph, plan), plan, times).Render(source);
}

std::string RenderPredictedTrace(const Graph& graph, const Plan& plan, const Hardware& hardware) {
  return RenderTrace(graph, plan, SimulateTimeline(graph, plan, hardware),
                     "predicted for " + hardware.name);
}

}  // namespace spillway
