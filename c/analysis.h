// The command's questions, for the Python package. python/spillway/_analysis.py mirrors this file.
// The two always ship together, so unlike spillway.h it is not installed and may change.

#ifndef SPILLWAY_C_ANALYSIS_H_
#define SPILLWAY_C_ANALYSIS_H_

#include <cstdint>

#include "c/spillway.h"

extern "C" {

// What the command would print, and the graph or the plans behind it. It never changes, so any
// number of threads may use it.
struct spillway_answer;

// A string is what the flag of that name would be given. Null and zero mean the flag's default.
// A list of strings ends with a null.
struct spillway_request {
  const spillway_answer* subject;  // A graph, a plan or a sweep, as the question needs.
  const bool* cancelled;           // Another thread sets it to stop the work.
  const char* path;                // Of a graph, where there is no subject; or else as noted below.
  const char* const* dims;
  const char* const* shapes;
  const char* const* trips;
  bool copy_views;
  const char* budget;
  const char* hardware;
  const char* host_budget;
  const char* strategy;
  bool no_recompute;
  bool use_disk;
  const double* effort;
  const char* const* always_offload;
  const char* const* never_offload;
  const char* links;
  const char* max_slowdown;
  const char* largest;
  int64_t points;
  int64_t jobs;
  int64_t row;
};

using spillway_question = spillway_error*(const spillway_request* request,
                                          spillway_answer** answer);

spillway_question spillway_ask_graph;
spillway_question spillway_ask_plan;
spillway_question spillway_ask_verify;  // The plan at `path`, for the subject.
spillway_question spillway_ask_sweep;   // Of budgets, or for the `largest`.
spillway_question spillway_ask_row;     // The plan in a row of either kind of sweep.

// These write the subject to `path`, and their answers are empty.
spillway_question spillway_ask_write_graph;
spillway_question spillway_ask_write_plan;
spillway_question spillway_ask_write_trace;
spillway_question spillway_ask_write_plan_page;
spillway_question spillway_ask_write_sweep_page;

// UTF-8 that lasts as long as the answer.
const char* spillway_answer_json(const spillway_answer* answer);
const char* spillway_answer_table(const spillway_answer* answer);
const char* spillway_answer_csv(const spillway_answer* answer);
void spillway_answer_destroy(spillway_answer* answer);

}  // extern "C"

#endif  // SPILLWAY_C_ANALYSIS_H_
