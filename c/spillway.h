// Spillway's C interface: graphs, planning, pools and the runtime. C99, or any C++.
//
// - A call that can fail returns an error, which the caller destroys, or null on success. Results
//   come through the last parameters, which a failed call leaves as they were.
// - A pointer may be null only where a comment says so. Destroying null does nothing.
// - Handles may be destroyed in any order: each keeps alive what it needs.
// - Strings and arrays that are passed in are copied. Those that come out last as long as their
//   handle. Text is UTF-8.
// - Structs gain members, at their end, in later versions. So options start from their `_init`
//   function, and a call that fills a struct takes its `sizeof`.
// - Every handle but a recorder may be used from several threads at once.
//
// analysis.h adds sweeps and reports, and eager.h a runtime for executors that have no graph.

#ifndef SPILLWAY_C_SPILLWAY_H_
#define SPILLWAY_C_SPILLWAY_H_

// NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SPILLWAY_VERSION "0.1.0"

// A size that is not given. Zero always means zero.
#define SPILLWAY_UNSET INT64_MIN

#ifdef __cplusplus
extern "C" {
#endif

typedef struct spillway_error spillway_error;
typedef struct spillway_hardware spillway_hardware;
typedef struct spillway_graph spillway_graph;
typedef struct spillway_recorder spillway_recorder;
typedef struct spillway_plan spillway_plan;
typedef struct spillway_device spillway_device;
typedef struct spillway_stream spillway_stream;
typedef struct spillway_pool spillway_pool;
typedef struct spillway_runtime spillway_runtime;

// The SPILLWAY_VERSION of the library that is loaded.
const char* spillway_version(void);

// ---- Errors

// The canonical codes of gRPC and Abseil.
typedef int32_t spillway_code;
enum {
  SPILLWAY_OK = 0,
  SPILLWAY_CANCELLED = 1,
  SPILLWAY_UNKNOWN = 2,
  SPILLWAY_INVALID_ARGUMENT = 3,
  SPILLWAY_DEADLINE_EXCEEDED = 4,
  SPILLWAY_NOT_FOUND = 5,
  SPILLWAY_ALREADY_EXISTS = 6,
  SPILLWAY_PERMISSION_DENIED = 7,
  SPILLWAY_RESOURCE_EXHAUSTED = 8,   // Out of memory, or a budget that no plan meets.
  SPILLWAY_FAILED_PRECONDITION = 9,  // Calls in the wrong order.
  SPILLWAY_ABORTED = 10,
  SPILLWAY_OUT_OF_RANGE = 11,
  SPILLWAY_UNIMPLEMENTED = 12,
  SPILLWAY_INTERNAL = 13,
  SPILLWAY_UNAVAILABLE = 14,
  SPILLWAY_DATA_LOSS = 15
};

// For a callback to return. Never null: a code that is no error becomes SPILLWAY_UNKNOWN.
spillway_error* spillway_error_create(spillway_code code, const char* message);
// For null, SPILLWAY_OK and "". The message is one line.
spillway_code spillway_error_code(const spillway_error* error);
const char* spillway_error_message(const spillway_error* error);

// An entry that an option lacks, such as "batch" in "dims", whose value has the form "N".
typedef struct spillway_missing_entry {
  const char* option;
  const char* name;
  const char* form;
} spillway_missing_entry;

// The parts of a message, for a front end that has its own names for the options.
typedef struct spillway_fault {
  const char* option;                     // The one at fault, such as "host_budget", or null.
  const char* cause;                      // The message without the option and the missing entries.
  const spillway_missing_entry* missing;  // All of them are needed.
  size_t missing_count;
} spillway_fault;
void spillway_error_get_fault(const spillway_error* error, spillway_fault* fault, size_t size);
void spillway_error_destroy(spillway_error* error);

// ---- Devices and streams

// "cpu", "cuda" or "cuda:N".
spillway_error* spillway_device_open(const char* name, spillway_device** device);
void spillway_device_destroy(spillway_device* device);

spillway_error* spillway_stream_create(spillway_device* device, spillway_stream** stream);
// The executor's own cudaStream_t, which must outlive the result. Null is the default stream.
spillway_error* spillway_stream_wrap(spillway_device* device, void* native,
                                     spillway_stream** stream);
spillway_error* spillway_stream_get_native(const spillway_stream* stream, void** native);
// Runs `function` on another thread, in stream order. It must not block or call this library.
spillway_error* spillway_stream_enqueue(spillway_stream* stream, void (*function)(void* context),
                                        void* context);
spillway_error* spillway_stream_synchronize(spillway_stream* stream);
// Does not wait: the stream's work still runs.
void spillway_stream_destroy(spillway_stream* stream);

// ---- Hardware: the speeds by which plans are timed. Null stands for the hardware that the
// graph's times are for, or else for "h100-pcie5".

typedef struct spillway_hardware_info {
  const char* name;
  double h2d_bytes_per_s, d2h_bytes_per_s, move_bytes_per_s, copy_latency_us;
  double disk_read_bytes_per_s, disk_write_bytes_per_s, disk_latency_us;
  double flops_per_s, memory_bytes_per_s;  // The first is for float16.
  double bfloat16_flops_per_s, tf32_flops_per_s, float32_flops_per_s, float64_flops_per_s;
  double int8_flops_per_s, float8_flops_per_s;
  const char* card;      // The card's preset, such as "l4", or "" if it has none.
  int64_t memory_bytes;  // All that the card reports, or 0 if it has no preset.
} spillway_hardware_info;

// As the command's --hardware: a preset or a file, perhaps with another link, as in "l4@12GB/s".
spillway_error* spillway_hardware_load(const char* preset_or_path, spillway_hardware** hardware);
// Times copies on the device, and to the disk unless `swap_directory` is null.
spillway_error* spillway_hardware_measure(spillway_device* device, const char* swap_directory,
                                          spillway_hardware** hardware);
spillway_error* spillway_hardware_save(const spillway_hardware* hardware, const char* path);
spillway_error* spillway_hardware_get_info(const spillway_hardware* hardware,
                                           spillway_hardware_info* info, size_t size);
void spillway_hardware_destroy(spillway_hardware* hardware);

// ---- Sizes as people type them

// "8589934592", "8GiB", "1.5g", or "50%" of `whole_bytes` unless that is SPILLWAY_UNSET.
spillway_error* spillway_size_parse(const char* text, int64_t whole_bytes, int64_t* bytes);
// A size, a percentage of the graph's peak, or "card" for all that the hardware's card can give.
// The graph may be null.
spillway_error* spillway_budget_parse(const char* text, const spillway_graph* graph,
                                      const spillway_hardware* hardware, int64_t* bytes);

// ---- Graphs: one step of work, which repeats. Tensors and ops are numbered from zero.

typedef int32_t spillway_kind;
enum {
  SPILLWAY_KIND_ACTIVATION = 0,
  SPILLWAY_KIND_GRADIENT = 1,
  SPILLWAY_KIND_INPUT = 2,   // Written anew before each step.
  SPILLWAY_KIND_OUTPUT = 3,  // Survives to the end of the step.
  // These three carry their value from one step to the next.
  SPILLWAY_KIND_PARAMETER = 4,
  SPILLWAY_KIND_OPTIMIZER_STATE = 5,
  SPILLWAY_KIND_BUFFER = 6
};

// What completes an ONNX model. Entries are "NAME=VALUE", as for --dim, --shape and --trips.
typedef struct spillway_onnx_options {
  size_t size;
  const spillway_hardware* hardware;  // Gives modelled ops their times, also in a graph file.
  const char* const* dims;
  size_t dim_count;
  const char* const* shapes;
  size_t shape_count;
  const char* const* trips;
  size_t trip_count;
  bool copy_views;
} spillway_onnx_options;
void spillway_onnx_options_init(spillway_onnx_options* options, size_t size);

typedef struct spillway_graph_info {
  const char* name;
  const char* description;
  int32_t tensor_count, op_count;
  int64_t peak_bytes;  // With nothing offloaded.
  int64_t least_budget_bytes;
  double compute_us;
  const char* fingerprint;           // Graphs that share it can share their plans.
  int32_t peak_op, least_budget_op;  // The first op that takes so much, or -1.
  const int32_t* peak_tensors;       // Those that are live at the peak, largest first.
  size_t peak_tensor_count;
  // Where the op times come from. At most one of these is not "".
  const char* modelled_for;  // A hardware's name. Planning for another times the ops again.
  const char* measured_on;   // A device's name. The times stay, whatever is planned for.
  // Nine in ten real steps are within this fraction of modelled times. NaN for other times.
  double expected_error;
} spillway_graph_info;

typedef struct spillway_tensor_info {
  const char* name;
  int64_t bytes;
  spillway_kind kind;
} spillway_tensor_info;

typedef struct spillway_op_info {
  const char* name;
  const int32_t* reads;
  size_t read_count;
  const int32_t* writes;
  size_t write_count;
  double time_us, flops;
  bool recomputable;
  bool movable;
  int64_t rows;
} spillway_op_info;

// A graph file or an ONNX model, by the extension. The options may be null.
spillway_error* spillway_graph_load(const char* path, const spillway_onnx_options* options,
                                    spillway_graph** graph);
spillway_error* spillway_graph_save(const spillway_graph* graph, const char* path);
spillway_error* spillway_graph_get_info(const spillway_graph* graph, spillway_graph_info* info,
                                        size_t size);
spillway_error* spillway_graph_get_tensor(const spillway_graph* graph, int32_t tensor,
                                          spillway_tensor_info* info, size_t size);
spillway_error* spillway_graph_get_op(const spillway_graph* graph, int32_t op,
                                      spillway_op_info* info, size_t size);
void spillway_graph_destroy(spillway_graph* graph);

// ---- Recording a graph. A key is the executor's own name for a storage, such as its address.

typedef int32_t spillway_access;
enum {
  SPILLWAY_ACCESS_READ = 0,
  SPILLWAY_ACCESS_WRITE = 1,  // Overwrites the whole tensor.
  SPILLWAY_ACCESS_UPDATE = 2
};

// What one kernel computes and moves. docs/formats.md gives the meaning of each member.
typedef struct spillway_work {
  const char* kind;    // These three are spelled as in a graph file: "PRODUCT",
  const char* type;    // "BFLOAT16",
  const char* launch;  // "NATIVE".
  double flops, bytes;
  int64_t m, n, k, window;
  bool backward, strided;
} spillway_work;

spillway_error* spillway_recorder_create(const char* name, spillway_recorder** recorder);
spillway_error* spillway_recorder_set_description(spillway_recorder* recorder,
                                                  const char* description);
// `tensor`, like `op` below, receives the number, and may be null.
spillway_error* spillway_recorder_add_tensor(spillway_recorder* recorder, uint64_t key,
                                             const char* name, int64_t bytes, spillway_kind kind,
                                             int32_t* tensor);
// The next op uses the tensor. The runtime gives addresses in the order of these calls.
spillway_error* spillway_recorder_use(spillway_recorder* recorder, uint64_t key,
                                      spillway_access access);
// The next op writes about this much of the tensor, and leaves the rest as it is. It gets the
// address of the whole tensor, as its next write, and as a last read too if the tensor has a value
// by then. A persistent tensor that is written in parts starts empty, and needs no first value.
// spillway_runtime_set_parts says which bytes each step writes.
spillway_error* spillway_recorder_write_part(spillway_recorder* recorder, uint64_t key,
                                             int64_t bytes);
// When the next op begins, `into` holds parts of the persistent tensor `table`, back to back. It is
// the op's next write. The table needs no room on the device, and the op is never recomputed.
// spillway_runtime_set_parts chooses the parts in each step.
spillway_error* spillway_recorder_look_up(spillway_recorder* recorder, uint64_t table,
                                          uint64_t into);
// These operands of the next op lie back to back: each aligned, or if `padded_bytes` is not null,
// each taking exactly that much room.
spillway_error* spillway_recorder_group(spillway_recorder* recorder, const uint64_t* keys,
                                        const int64_t* padded_bytes, size_t count);
// The tensor keeps its address from the next op until it is unpinned or the step ends.
spillway_error* spillway_recorder_pin(spillway_recorder* recorder, uint64_t key);
spillway_error* spillway_recorder_unpin(spillway_recorder* recorder, uint64_t key);
// A pin over recorded ops, both included, for an executor that learns of it only afterwards. It
// takes the numbers of the tensor and the ops, and may overlap other pins.
spillway_error* spillway_recorder_add_pin(spillway_recorder* recorder, int32_t tensor,
                                          int32_t first_op, int32_t last_op);
// Ends the next op. A recomputable one can run again and write the same bytes. If every op's time
// is zero, a runtime measures them.
spillway_error* spillway_recorder_add_op(spillway_recorder* recorder, const char* name,
                                         double time_us, double flops, bool recomputable,
                                         int32_t* op);
// In place of a time, the next op may have the work of each of its kernels. The graph's times are
// then modelled, for the default hardware unless another is set.
spillway_error* spillway_recorder_add_work(spillway_recorder* recorder, const spillway_work* work,
                                           size_t size);
spillway_error* spillway_recorder_set_modelled_for(spillway_recorder* recorder,
                                                   const spillway_hardware* hardware);
// Says that the ops' times were measured on this device, such as "NVIDIA L4".
spillway_error* spillway_recorder_set_measured_on(spillway_recorder* recorder, const char* device);
// The executor can first run this recorded op earlier or later in the step. It must then ask
// spillway_runtime_get_op_at for the order, or use spillway_runtime_run_step.
spillway_error* spillway_recorder_set_movable(spillway_recorder* recorder, int32_t op);
// The recorded op works row by row: each operand is `rows` equal rows, and the executor can run it
// on any range of them. It needs the tensors with these numbers whole. `whole_reads` may be null.
spillway_error* spillway_recorder_set_rows(spillway_recorder* recorder, int32_t op, int64_t rows,
                                           const int32_t* whole_reads, size_t count);
// For times that are known only once the device has caught up.
spillway_error* spillway_recorder_set_time(spillway_recorder* recorder, int32_t op, double time_us);
// Frees the key for another tensor. With `hold`, the value stays readable up to this point, instead
// of up to its last use.
spillway_error* spillway_recorder_release(spillway_recorder* recorder, uint64_t key, bool hold);
// As a release with `hold`, for an executor that can wait for the value to be computed again.
spillway_error* spillway_recorder_release_restorable(spillway_recorder* recorder, uint64_t key);
spillway_error* spillway_recorder_to_graph(const spillway_recorder* recorder,
                                           spillway_graph** graph);
void spillway_recorder_destroy(spillway_recorder* recorder);

// ---- Planning

typedef int32_t spillway_strategy;
enum { SPILLWAY_STRATEGY_SEARCH = 0, SPILLWAY_STRATEGY_SPAN = 1 };

// Called now and then with the share of the work that is done. The work fails with
// SPILLWAY_CANCELLED if it returns false.
typedef bool (*spillway_progress)(void* context, double done);

typedef struct spillway_plan_options {
  size_t size;
  int64_t budget_bytes;       // Must be set.
  int64_t host_budget_bytes;  // Unset by default. What does not fit needs `use_disk`.
  const spillway_hardware* hardware;
  double effort;  // From 0 to 1000; 1 by default.
  // Tensors by name, or by number as in "#7".
  const char* const* always_offload;
  size_t always_offload_count;
  const char* const* never_offload;
  size_t never_offload_count;
  spillway_progress progress;  // Called on the calling thread, and may be null.
  void* progress_context;
  spillway_strategy strategy;
  bool recompute;  // True by default.
  bool use_disk;
  // Not zero if the executor lets the device finish each step before it starts the next.
  int32_t drains_between_steps;
} spillway_plan_options;
void spillway_plan_options_init(spillway_plan_options* options, size_t size);

// Simulated figures for one step.
typedef struct spillway_prediction {
  double step_us;  // The sum of the next four.
  double compute_us, recompute_us, move_us, stall_us;
  int64_t recomputed_ops;
  int64_t h2d_bytes, d2h_bytes, disk_read_bytes, disk_write_bytes, moved_bytes;
  int64_t budget_bytes;
  int64_t arena_bytes, host_bytes, disk_bytes;  // What the plan takes in each space.
  double bound_us;                              // No plan under the same options is faster.
  double swap_only_bound_us;                    // No plan without recomputation is.
  double gap;                                   // How far step_us is over bound_us, as a fraction.
  const char* hardware;                         // The name of the one that the times are for.
  // What slows the step most: "compute", "host to device", "device to host", "disk", "room"
  // or "host", which launches the work.
  const char* limit;
  int64_t events;
  bool bound_allows_recomputation;
  // Some ops are movable or row-wise, and the bounds hold for plans with this one's order and
  // slices.
  bool bound_assumes_order;
  // The host's time to launch a step, if op times are modelled. No real step is shorter.
  double launch_us;
  double expected_error;    // As in spillway_graph_info.
  bool measured_elsewhere;  // The op times were measured on another device than this hardware's.
} spillway_prediction;

spillway_error* spillway_plan_create(const spillway_graph* graph,
                                     const spillway_plan_options* options, spillway_plan** plan);
// Verifies the plan in the file against the graph. The hardware is for its prediction.
spillway_error* spillway_plan_load(const char* path, const spillway_graph* graph,
                                   const spillway_hardware* hardware, spillway_plan** plan);
spillway_error* spillway_plan_save(const spillway_plan* plan, const char* path);
// Whether the plan also runs this graph, which may have been recorded or loaded anew.
spillway_error* spillway_plan_verify(const spillway_plan* plan, const spillway_graph* graph);
spillway_error* spillway_plan_predict(const spillway_plan* plan, spillway_prediction* prediction,
                                      size_t size);
void spillway_plan_destroy(spillway_plan* plan);

// ---- Pools: best fit with coalescing, and release in stream order

typedef int32_t spillway_release;
enum {
  SPILLWAY_RELEASE_IMMEDIATE = 0,       // The caller has ordered all reuse.
  SPILLWAY_RELEASE_STREAM_ORDERED = 1,  // Reused at once on its stream, elsewhere after its work.
  SPILLWAY_RELEASE_BATCHED = 2          // The same with fewer events: frees gather to batch_bytes.
};

typedef struct spillway_pool_options {
  size_t size;
  int64_t limit_bytes;   // Must be set.
  int64_t region_bytes;  // Unset, the limit is taken at once. Set, the pool grows by this much.
  int64_t batch_bytes;
  spillway_release release;  // Stream-ordered by default.
  bool pinned;               // Pinned host memory, instead of the device's.
} spillway_pool_options;
void spillway_pool_options_init(spillway_pool_options* options, size_t size);

typedef struct spillway_pool_stats {
  int64_t limit_bytes;
  int64_t reserved_bytes;  // The sum of the next three.
  int64_t live_bytes, pending_bytes, free_bytes;
  int64_t largest_hole_bytes, peak_live_bytes, peak_reserved_bytes;
  int64_t live_blocks, allocations, failed_allocations;
} spillway_pool_stats;

spillway_error* spillway_pool_create(spillway_device* device, const spillway_pool_options* options,
                                     spillway_pool** pool);
// The block is aligned to 256 bytes, and ready in the stream's order, or on return if the stream is
// null. `owner` is named in out-of-memory errors, and may be null. Zero bytes give a null block.
spillway_error* spillway_pool_allocate(spillway_pool* pool, int64_t bytes, spillway_stream* stream,
                                       const char* owner, void** block);
// Declares that another stream uses the block too.
spillway_error* spillway_pool_record_use(spillway_pool* pool, void* block, spillway_stream* stream);
// Never waits. A null block is ignored.
spillway_error* spillway_pool_free(spillway_pool* pool, void* block);
// Waits for the freed blocks' work, then gives a growing pool's empty regions back to the driver.
spillway_error* spillway_pool_trim(spillway_pool* pool);
spillway_error* spillway_pool_get_stats(const spillway_pool* pool, spillway_pool_stats* stats,
                                        size_t size);
// Frees the live blocks too, after the work that uses them.
void spillway_pool_destroy(spillway_pool* pool);

// ---- The runtime: runs a graph, step after step, within a budget

typedef struct spillway_memory_options {
  size_t size;
  int64_t budget_bytes;  // The device arena. Must be set unless a plan gives it.
  // Unset, it is the plan's. Failing that there is no limit, except on the CPU with a swap
  // directory, where it is zero.
  int64_t host_budget_bytes;
  const char* swap_directory;  // Takes what the host has no room for. Null for no disk.
  int64_t swap_limit_bytes;
  // Pools that the executor shares with the runtime. If null, private ones are made.
  spillway_pool* device_pool;
  spillway_pool* pinned_pool;
  // Reads the caller's files through the system's page cache, instead of with direct I/O.
  bool cache_files;
} spillway_memory_options;
void spillway_memory_options_init(spillway_memory_options* options, size_t size);

typedef struct spillway_traffic {
  int64_t copies, bytes;
} spillway_traffic;

// Totals since creation, but for the first three, which are in use now.
typedef struct spillway_counters {
  int64_t device_bytes, host_bytes, disk_bytes;
  int64_t peak_device_bytes, allocations;
  spillway_traffic from_host, to_host, from_disk, to_disk, moved;
  int64_t recomputed_ops, stalls;
  double stall_us;
  int64_t planned_steps, on_demand_steps, fallbacks, plans_made;
  double predicted_step_us;  // Of the plan that the last planned step followed, if the runtime made
                             // it.
  int64_t fitting_steps;     // The steps on demand for which nothing had to be evicted.
  int64_t file_bytes;        // With the caller now, and so not among `disk_bytes`.
} spillway_counters;

// What an op is launched with. The arrays last until the op ends.
typedef struct spillway_operands {
  int32_t op;
  bool repeat;          // The op has run before in this step, and must write the same bytes again.
  void* native_stream;  // The step's stream, if it has one.
  void* const* reads;   // Device addresses.
  size_t read_count;
  void* const* writes;
  size_t write_count;
  bool may_repeat;  // From an eager runtime. If false, this op will not be run again.
  // If the count is not zero, only these rows of a row-wise op are to run. The addresses are those
  // of the first of them, except for the tensors that the op reads whole.
  int64_t first_row, row_count;
} spillway_operands;

// Launches an op. If it returns an error, which the library destroys, it must have written nothing.
typedef spillway_error* (*spillway_kernel)(void* context, const spillway_operands* operands);

// Reserves all the memory that the plan needs. With a null plan it swaps on demand; with a plan the
// options may be null. `recompute` runs ops again, inside later calls, and may be null unless the
// plan recomputes.
spillway_error* spillway_runtime_create(spillway_device* device, const spillway_graph* graph,
                                        const spillway_plan* plan,
                                        const spillway_memory_options* options,
                                        spillway_kernel recompute, void* context,
                                        spillway_runtime** runtime);
// A runtime for another graph, in the same memory. Persistent tensors that have the same name are
// one tensor, and the counters are common. One step runs at a time, and ends the outputs of all.
spillway_error* spillway_runtime_share(spillway_runtime* runtime, const spillway_graph* graph,
                                       const spillway_plan* plan, spillway_kernel recompute,
                                       void* context, spillway_runtime** other);
// From now on the runtime times the ops of a step that is short of room, and plans for those times
// as the next step begins. The ops keep their order. The options may be null, and their budgets are
// ignored. Without hardware, it plans for the speeds that it measures.
spillway_error* spillway_runtime_plan_itself(spillway_runtime* runtime,
                                             const spillway_plan_options* options);

// Between steps, gives a persistent tensor the value that lies in a file, or in host memory. It is
// loaded from there until it is changed, and takes no room in a store. Neither is ever written. The
// memory must stay as it is while the tensor uses it, and loading fails once the file has changed.
// If `bytes` is less than the tensor's size, the rest is unspecified.
spillway_error* spillway_runtime_use_file(spillway_runtime* runtime, int32_t tensor,
                                          const char* path, int64_t offset, int64_t bytes);
spillway_error* spillway_runtime_use_memory(spillway_runtime* runtime, int32_t tensor,
                                            const void* data, int64_t bytes);
// Between steps. In the next step a tensor that is not persistent needs only its first `bytes`, and
// no more of it is copied. One that ops write in parts forgets what it has past them, at once.
spillway_error* spillway_runtime_set_size(spillway_runtime* runtime, int32_t tensor, int64_t bytes);

typedef struct spillway_part {
  int64_t offset, bytes;
} spillway_part;

// For the op's next run, at any time before it begins: the parts that it looks up in the tensor, or
// the only ones that it changes there. A lookup must be given its parts. A write without any counts
// as changing the whole tensor. The end of a step forgets them.
spillway_error* spillway_runtime_set_parts(spillway_runtime* runtime, int32_t op, int32_t tensor,
                                           const spillway_part* parts, size_t count);

// From host memory to an input or a persistent tensor, between steps.
spillway_error* spillway_runtime_write(spillway_runtime* runtime, int32_t tensor, int64_t offset,
                                       const void* from, int64_t bytes);
// To host memory, from wherever the value is.
spillway_error* spillway_runtime_read(spillway_runtime* runtime, int32_t tensor, int64_t offset,
                                      void* to, int64_t bytes);
// With a stream, ops are launched on it. With null, their data has arrived when they begin, and
// they compute before they end.
spillway_error* spillway_runtime_begin_step(spillway_runtime* runtime, spillway_stream* stream);
// The op that every step runs at this place, counted from zero, or -1 past the last. It is `place`
// itself unless the plan moves ops or slices them. A sliced op comes once for each slice.
spillway_error* spillway_runtime_get_op_at(const spillway_runtime* runtime, int32_t place,
                                           int32_t* op);
// Each op of that order in turn, one at a time.
spillway_error* spillway_runtime_begin_op(spillway_runtime* runtime, int32_t op,
                                          spillway_operands* operands, size_t size);
spillway_error* spillway_runtime_end_op(spillway_runtime* runtime);
spillway_error* spillway_runtime_end_step(spillway_runtime* runtime);
// Ends the step at any point. Persistent tensors keep what the ops so far gave them.
spillway_error* spillway_runtime_abort_step(spillway_runtime* runtime);
// All of the above for a whole step, which is aborted if anything fails.
spillway_error* spillway_runtime_run_step(spillway_runtime* runtime, spillway_stream* stream,
                                          spillway_kernel launch, void* context);
spillway_error* spillway_runtime_get_counters(const spillway_runtime* runtime,
                                              spillway_counters* counters, size_t size);
// Waits for the work on its memory.
void spillway_runtime_destroy(spillway_runtime* runtime);

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-*,readability-identifier-naming)

#endif  // SPILLWAY_C_SPILLWAY_H_
