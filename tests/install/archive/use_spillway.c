// Takes Spillway through all its bundled libraries: ONNX, Protocol Buffers, zlib and Abseil.

#include <spillway/spillway.h>
#include <stdio.h>

static bool Ok(spillway_error* error) {
  if (error == NULL) return true;
  fprintf(stderr, "%s\n", spillway_error_message(error));
  spillway_error_destroy(error);
  return false;
}

bool UseSpillway(void) {
  const char* const dims[] = {"batch=8", "sequence=5"};
  spillway_onnx_options onnx;
  spillway_onnx_options_init(&onnx, sizeof onnx);
  onnx.dims = dims;
  onnx.dim_count = 2;
  spillway_plan_options options;
  spillway_plan_options_init(&options, sizeof options);

  spillway_graph *model = NULL, *graph = NULL;
  spillway_plan* plan = NULL;
  const bool ok = Ok(spillway_graph_load("model.onnx", &onnx, &model)) &&
                  Ok(spillway_graph_save(model, "model.json.gz")) &&
                  Ok(spillway_graph_load("model.json.gz", NULL, &graph)) &&
                  Ok(spillway_budget_parse("100%", graph, NULL, &options.budget_bytes)) &&
                  Ok(spillway_plan_create(graph, &options, &plan)) &&
                  Ok(spillway_plan_verify(plan, model));
  spillway_plan_destroy(plan);
  spillway_graph_destroy(graph);
  spillway_graph_destroy(model);
  return ok;
}
