#include "examples/ggml/executor.h"

#include <stdexcept>
#include <utility>
#include <vector>

namespace spillway_ggml {
namespace {

template <typename Handle>
using Owned = std::unique_ptr<Handle, void (*)(Handle*)>;

void Check(spillway_error* error) {
  if (error == nullptr) return;
  const Owned<spillway_error> owned(error, spillway_error_destroy);
  throw std::runtime_error(spillway_error_message(error));
}

// Direct I/O reads straight into the arena only if an address is aligned as its offset in the file
// is. So every tensor is padded to a whole sector, which keeps all addresses aligned, and a weight
// starts with the bytes that lead up to it in its first sector.
constexpr int64_t kSector = 512;

int64_t LeadOf(int64_t file_offset) {
  return file_offset >= 0 && file_offset % GGML_MEM_ALIGN == 0 ? file_offset % kSector : 0;
}

// ggml's own kernels write the same bytes each time. Nothing is known of the caller's.
bool IsRecomputable(const ggml_tensor& node) {
  return node.view_src == nullptr && node.op != GGML_OP_CUSTOM && node.op != GGML_OP_MAP_CUSTOM1 &&
         node.op != GGML_OP_MAP_CUSTOM2 && node.op != GGML_OP_MAP_CUSTOM3;
}

// Launch takes the addresses in the order of these calls.
void RecordOp(spillway_recorder* recorder, const Step& step, int index, bool has_work) {
  const Outline::Op& op = step.outline().ops[index];
  for (const auto [tensor, access] : op.uses) {
    switch (access) {
      case Outline::Access::kRead:
        Check(spillway_recorder_use(recorder, tensor, SPILLWAY_ACCESS_READ));
        break;
      case Outline::Access::kWrite:
        Check(spillway_recorder_use(recorder, tensor, SPILLWAY_ACCESS_WRITE));
        break;
      case Outline::Access::kUpdate:
        Check(spillway_recorder_use(recorder, tensor, SPILLWAY_ACCESS_UPDATE));
        break;
      case Outline::Access::kWritePart:
        Check(spillway_recorder_write_part(recorder, tensor, step.WrittenBytes(index)));
        break;
    }
  }
  if (op.table >= 0) Check(spillway_recorder_look_up(recorder, op.table, op.rows));
  if (has_work) Check(spillway_recorder_use(recorder, op.work, SPILLWAY_ACCESS_WRITE));
  // With times of zero, the runtime measures them.
  const ggml_tensor& node = step.node(index);
  Check(spillway_recorder_add_op(recorder, ggml_op_desc(&node), /*time_us=*/0, /*flops=*/0,
                                 IsRecomputable(node), nullptr));
}

// A tensor's key is its index in the outline. `numbers` receives Spillway's number for each, or -1
// for an empty work buffer, which is left out.
Owned<spillway_graph> Record(const Step& step, const std::vector<int64_t>& leads,
                             std::vector<int32_t>& numbers) {
  const Outline& outline = step.outline();
  spillway_recorder* recorder = nullptr;
  Check(spillway_recorder_create("ggml", &recorder));
  const Owned<spillway_recorder> owned(recorder, spillway_recorder_destroy);

  numbers.assign(outline.tensors.size(), 0);
  for (const Outline::Op& op : outline.ops) {
    if (outline.tensors[op.work].bytes == 0) numbers[op.work] = -1;
  }
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (numbers[i] < 0) continue;
    const auto& [name, bytes, kind] = outline.tensors[i];
    Check(spillway_recorder_add_tensor(recorder, i, name.c_str(),
                                       GGML_PAD(leads[i] + bytes, kSector), kind, &numbers[i]));
  }
  for (int op = 0; op < std::ssize(outline.ops); ++op) {
    RecordOp(recorder, step, op, numbers[outline.ops[op].work] >= 0);
  }
  spillway_graph* graph = nullptr;
  Check(spillway_recorder_to_graph(recorder, &graph));
  return {graph, spillway_graph_destroy};
}

// Without a plan, the runtime would find this out only in the middle of a step.
void CheckBudget(const spillway_graph* graph, int64_t budget_bytes) {
  spillway_graph_info info;
  Check(spillway_graph_get_info(graph, &info, sizeof info));
  if (budget_bytes >= info.least_budget_bytes) return;
  throw std::invalid_argument("the budget is " + std::to_string(budget_bytes) +
                              " bytes, but the graph's largest op needs " +
                              std::to_string(info.least_budget_bytes));
}

}  // namespace

struct Executor::Recording {
  Outline outline;
  int64_t total_bytes = 0;
  Owned<spillway_runtime> runtime{nullptr, spillway_runtime_destroy};
  // These three are by index in the outline.
  std::vector<int64_t> leads;
  std::vector<int32_t> numbers;
  std::vector<void*> addresses;  // Valid for the operands of the op that is running.
};

Executor::Executor(Options options) : options_(std::move(options)), runner_(options_.threads) {}

Executor::~Executor() = default;

void Executor::AddFromFile(const ggml_tensor* tensor, const std::string& path, int64_t offset) {
  if (path.empty()) throw std::invalid_argument("the path for " + Describe(tensor) + " is empty");
  Add(tensor, SPILLWAY_KIND_PARAMETER, {.path = path, .offset = offset});
}

void Executor::AddFromMemory(const ggml_tensor* tensor, const void* data) {
  if (data == nullptr) throw std::invalid_argument("the data for " + Describe(tensor) + " is null");
  Add(tensor, SPILLWAY_KIND_PARAMETER, {.data = data});
}

void Executor::AddGguf(const std::string& path, const gguf_context* gguf, ggml_context* tensors) {
  for (int64_t i = 0; i < gguf_get_n_tensors(gguf); ++i) {
    const std::string name = gguf_get_tensor_name(gguf, i);
    const ggml_tensor* const tensor = ggml_get_tensor(tensors, name.c_str());
    if (tensor == nullptr) throw std::invalid_argument("the context has no tensor " + name);
    const size_t offset = gguf_get_data_offset(gguf) + gguf_get_tensor_offset(gguf, i);
    AddFromFile(tensor, path, static_cast<int64_t>(offset));
  }
}

void Executor::AddEmpty(const ggml_tensor* tensor) { Add(tensor, SPILLWAY_KIND_BUFFER, {}); }

void Executor::Add(const ggml_tensor* tensor, spillway_kind kind, Source source) {
  if (tensor->view_src != nullptr || tensor->op != GGML_OP_NONE) {
    throw std::invalid_argument(Describe(tensor) + " is a view or an op's result");
  }
  // Spillway matches the tensors of two graphs by name, and ggml renames those that have none.
  if (tensor->name[0] == '\0' || !sources_.emplace(tensor->name, std::move(source)).second) {
    throw std::invalid_argument(Describe(tensor) + " needs a name of its own");
  }
  kinds_[tensor] = kind;
}

void Executor::Reserve(ggml_cgraph* graph) {
  const Step step(graph, kinds_, runner_);
  auto recording = std::make_unique<Recording>();
  recording->outline = step.outline();
  for (const Outline::Tensor& each : step.outline().tensors) {
    recording->total_bytes += each.bytes;
    recording->leads.push_back(each.persistent() ? LeadOf(sources_.at(each.name).offset) : 0);
  }
  recording->addresses.resize(step.outline().tensors.size());
  recording->runtime.reset(NewRuntime(Record(step, recording->leads, recording->numbers).get()));
  if (options_.plan) Check(spillway_runtime_plan_itself(recording->runtime.get(), nullptr));
  GiveFirstValues(step, *recording);
  recordings_.push_back(std::move(recording));
}

spillway_runtime* Executor::NewRuntime(const spillway_graph* graph) {
  spillway_runtime* runtime = nullptr;
  if (!recordings_.empty()) {
    CheckBudget(graph, budget_bytes_);
    spillway_runtime* const first = recordings_.front()->runtime.get();
    Check(spillway_runtime_share(first, graph, nullptr, Launch, this, &runtime));
    return runtime;
  }
  spillway_device* device = nullptr;
  Check(spillway_device_open("cpu", &device));
  const Owned<spillway_device> owned(device, spillway_device_destroy);
  spillway_memory_options memory;
  spillway_memory_options_init(&memory, sizeof memory);
  memory.swap_directory = options_.swap_directory.c_str();
  Check(spillway_budget_parse(options_.budget.c_str(), graph, nullptr, &memory.budget_bytes));
  CheckBudget(graph, memory.budget_bytes);
  memory.budget_bytes -= memory.budget_bytes % kSector;
  Check(spillway_runtime_create(device, graph, nullptr, &memory, Launch, this, &runtime));
  budget_bytes_ = memory.budget_bytes;
  return runtime;
}

// Only to tensors that no earlier graph has, since a step may have changed those.
void Executor::GiveFirstValues(const Step& step, const Recording& recording) {
  spillway_runtime* const runtime = recording.runtime.get();
  std::unordered_map<const ggml_tensor*, Handle> added;
  for (int i = 0; i < std::ssize(recording.numbers); ++i) {
    const Outline::Tensor& tensor = recording.outline.tensors[i];
    if (!tensor.persistent() || handles_.contains(step.owner(i))) continue;
    const int32_t number = recording.numbers[i];
    const int64_t lead = recording.leads[i];
    const auto& [path, offset, data] = sources_.at(tensor.name);
    if (data != nullptr) {
      Check(spillway_runtime_use_memory(runtime, number, data, tensor.bytes));
    } else if (!path.empty()) {
      Check(spillway_runtime_use_file(runtime, number, path.c_str(), offset - lead,
                                      lead + tensor.bytes));
    }
    added[step.owner(i)] = {runtime, number, lead};
  }
  handles_.merge(added);
}

void Executor::Compute(ggml_cgraph* graph) {
  recording_ = nullptr;
  step_.emplace(graph, kinds_, runner_);
  Recording& recording = SmallestCovering(*step_);
  Prepare(*step_, recording);
  recording_ = &recording;
  Check(spillway_runtime_run_step(recording.runtime.get(), nullptr, Launch, this));
}

Executor::Recording& Executor::SmallestCovering(const Step& step) {
  Recording* best = nullptr;
  for (const std::unique_ptr<Recording>& each : recordings_) {
    if (best != nullptr && best->total_bytes <= each->total_bytes) continue;
    if (each->outline.Covers(step.outline())) best = each.get();
  }
  if (best == nullptr) {
    throw std::invalid_argument("no reserved graph has these ops, with tensors at least as large");
  }
  return *best;
}

// Gives the runtime what differs from step to step: sizes, inputs and parts.
void Executor::Prepare(const Step& step, Recording& recording) {
  spillway_runtime* const runtime = recording.runtime.get();
  const Outline& outline = step.outline();
  for (int i = 0; i < std::ssize(outline.tensors); ++i) {
    const Outline::Tensor& tensor = outline.tensors[i];
    const int32_t number = recording.numbers[i];
    if (tensor.persistent() || number < 0) continue;
    Check(spillway_runtime_set_size(runtime, number, tensor.bytes));
    if (tensor.kind != SPILLWAY_KIND_INPUT || tensor.bytes == 0) continue;
    Check(spillway_runtime_write(runtime, number, 0, InputData(step.owner(i)), tensor.bytes));
  }
  for (int i = 0; i < std::ssize(outline.ops); ++i) {
    const Outline::Op& op = outline.ops[i];
    const auto [result, access] = op.uses.front();
    const int tensor = access == Outline::Access::kWritePart ? result : op.table;
    if (tensor < 0 || !outline.tensors[tensor].persistent()) continue;
    std::vector<spillway_part> parts = step.Parts(i);
    for (spillway_part& part : parts) part.offset += recording.leads[tensor];
    Check(spillway_runtime_set_parts(runtime, i, recording.numbers[tensor], parts.data(),
                                     parts.size()));
  }
}

spillway_error* Executor::Launch(void* context, const spillway_operands* operands) {
  Executor& self = *static_cast<Executor*>(context);
  const Step& step = *self.step_;
  const Outline::Op& op = step.outline().ops[operands->op];
  std::vector<void*>& addresses = self.recording_->addresses;

  void* const* read = operands->reads;
  void* const* write = operands->writes;
  for (const auto [tensor, access] : op.uses) {
    addresses[tensor] = access == Outline::Access::kRead ? *read++ : *write++;
    if (access == Outline::Access::kUpdate) ++read;
  }
  void* const rows = op.table >= 0 ? *write++ : nullptr;
  void* const work = self.recording_->numbers[op.work] >= 0 ? *write : nullptr;

  const ggml_tensor& node = step.node(operands->op);
  const auto address_of = [&](const ggml_tensor* owner) -> void* {
    const int tensor = step.Find(owner);
    return static_cast<char*>(addresses[tensor]) + self.recording_->leads[tensor];
  };
  const ggml_status status = op.table >= 0
                                 ? self.runner_.RunOnRows(node, rows, address_of(&node), work)
                                 : self.runner_.Run(node, address_of, work);
  if (status == GGML_STATUS_SUCCESS) return nullptr;
  return spillway_error_create(SPILLWAY_INTERNAL, ggml_status_to_string(status));
}

void Executor::Read(const ggml_tensor* tensor, void* to) {
  Handle handle;
  if (const auto entry = handles_.find(OwnerOf(tensor)); entry != handles_.end()) {
    handle = entry->second;
  } else if (const int index = recording_ != nullptr ? step_->Find(tensor) : -1;
             index >= 0 && step_->outline().tensors[index].kind == SPILLWAY_KIND_OUTPUT) {
    handle = {recording_->runtime.get(), recording_->numbers[index]};
  } else {
    throw std::invalid_argument(Describe(tensor) +
                                " is no output of the last graph, nor an added tensor of any");
  }
  Check(spillway_runtime_read(handle.runtime, handle.number,
                              handle.lead + static_cast<int64_t>(tensor->view_offs), to,
                              static_cast<int64_t>(ggml_nbytes(tensor))));
}

spillway_counters Executor::counters() const {
  spillway_counters counters{};
  if (recordings_.empty()) return counters;
  Check(spillway_runtime_get_counters(recordings_[0]->runtime.get(), &counters, sizeof counters));
  return counters;
}

}  // namespace spillway_ggml
