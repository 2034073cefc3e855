#include "examples/ggml/node_runner.h"

#include <numeric>
#include <stdexcept>
#include <string>

namespace spillway_ggml {
namespace {

ggml_threadpool* NewThreadPool(int threads) {
  if (threads < 1 || threads > GGML_MAX_N_THREADS) {
    throw std::invalid_argument("ggml cannot run on " + std::to_string(threads) + " threads");
  }
  ggml_threadpool_params params = ggml_threadpool_params_default(threads);
  return ggml_threadpool_new(&params);
}

}  // namespace

NodeRunner::NodeRunner(int threads)
    : threads_(threads),
      pool_(NewThreadPool(threads), ggml_threadpool_free),
      context_(ggml_init({.mem_size = ggml_graph_overhead_custom(1, false), .no_alloc = true})),
      graph_(ggml_new_graph_custom(context_.get(), 1, false)) {
  ggml_graph_add_node(graph_, &node_);
}

int64_t NodeRunner::WorkBytes(const ggml_tensor& node) {
  node_ = node;
  return static_cast<int64_t>(Plan().work_size);
}

ggml_status NodeRunner::Run(const ggml_tensor& node,
                            const std::function<void*(const ggml_tensor*)>& address_of,
                            void* work) {
  const auto data_of = [&](const ggml_tensor* tensor) {
    return static_cast<char*>(address_of(OwnerOf(tensor))) + tensor->view_offs;
  };
  Copy(node);
  node_.data = data_of(&node);
  for (int i = 0; i < GGML_MAX_SRC; ++i) {
    if (ReadsSource(node, i)) sources_[i].data = data_of(node.src[i]);
  }
  return Compute(work);
}

ggml_status NodeRunner::RunOnRows(const ggml_tensor& node, void* rows, void* result, void* work) {
  Copy(node);
  node_.data = result;

  ggml_tensor& table = sources_[0];
  table.data = rows;
  table.ne[1] = node.ne[1];
  table.nb[1] = ggml_row_size(table.type, table.ne[0]);
  table.nb[2] = table.nb[1] * table.ne[1];
  table.nb[3] = table.nb[2] * table.ne[2];

  // Each matrix of the table gives its rows in order, so all share one list of indices.
  row_numbers_.resize(node.ne[1]);
  std::iota(row_numbers_.begin(), row_numbers_.end(), 0);
  ggml_tensor& indices = sources_[1];
  indices.data = row_numbers_.data();
  indices.nb[0] = sizeof(int32_t);
  indices.nb[1] = indices.nb[2] = 0;
  return Compute(work);
}

void NodeRunner::Copy(const ggml_tensor& node) {
  node_ = node;
  for (int i = 0; i < GGML_MAX_SRC; ++i) {
    if (node.src[i] == nullptr) continue;
    sources_[i] = *node.src[i];
    node_.src[i] = &sources_[i];
  }
}

ggml_cplan NodeRunner::Plan() { return ggml_graph_plan(graph_, threads_, pool_.get()); }

ggml_status NodeRunner::Compute(void* work) {
  ggml_cplan plan = Plan();
  plan.work_data = static_cast<uint8_t*>(work);
  return ggml_graph_compute(graph_, &plan);
}

}  // namespace spillway_ggml
