#include "examples/ggml/plain_executor.h"

#include <cstring>
#include <fstream>
#include <new>
#include <stdexcept>

namespace spillway_ggml {

PlainExecutor::PlainExecutor(int threads)
    : threads_(threads),
      pool_(nullptr, ggml_threadpool_free),
      allocator_(ggml_gallocr_new(ggml_backend_cpu_buffer_type())) {
  ggml_threadpool_params params = ggml_threadpool_params_default(threads);
  pool_.reset(ggml_threadpool_new(&params));
}

void PlainExecutor::AddFromMemory(ggml_tensor* tensor, const void* data) {
  AddEmpty(tensor);
  std::memcpy(tensor->data, data, ggml_nbytes(tensor));
}

void PlainExecutor::AddGguf(const std::string& path, const gguf_context* gguf,
                            ggml_context* tensors) {
  std::ifstream file(path, std::ios::binary);
  for (int64_t i = 0; i < gguf_get_n_tensors(gguf); ++i) {
    ggml_tensor* const tensor = ggml_get_tensor(tensors, gguf_get_tensor_name(gguf, i));
    AddEmpty(tensor);
    const size_t offset = gguf_get_data_offset(gguf) + gguf_get_tensor_offset(gguf, i);
    file.seekg(static_cast<std::streamoff>(offset));
    file.read(static_cast<char*>(tensor->data), static_cast<std::streamsize>(ggml_nbytes(tensor)));
  }
  if (!file) throw std::runtime_error("cannot read the tensors of " + path);
}

void PlainExecutor::AddEmpty(ggml_tensor* tensor) {
  ggml_backend_buffer* const buffer =
      ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), ggml_nbytes(tensor));
  if (buffer == nullptr) throw std::bad_alloc();
  buffers_.emplace_back(buffer);
  ggml_backend_tensor_alloc(buffer, tensor, ggml_backend_buffer_get_base(buffer));
}

void PlainExecutor::Reserve(ggml_cgraph* graph) {
  if (!ggml_gallocr_reserve(allocator_.get(), graph)) throw std::bad_alloc();
}

void PlainExecutor::Compute(ggml_cgraph* graph) {
  // The allocator would reuse the offsets of another graph with as many nodes.
  Reserve(graph);
  if (!ggml_gallocr_alloc_graph(allocator_.get(), graph)) throw std::bad_alloc();
  ggml_cplan plan = ggml_graph_plan(graph, threads_, pool_.get());
  if (work_.size() < plan.work_size) work_.resize(plan.work_size);
  plan.work_data = work_.data();
  if (const ggml_status status = ggml_graph_compute(graph, &plan); status != GGML_STATUS_SUCCESS) {
    throw std::runtime_error(ggml_status_to_string(status));
  }
}

void PlainExecutor::Read(const ggml_tensor* tensor, void* to) {
  std::memcpy(to, tensor->data, ggml_nbytes(tensor));
}

}  // namespace spillway_ggml
