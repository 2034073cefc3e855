// Records a training step, plans it in 40% of the memory that it needs, runs it, and compares the
// weights with those of a run that had all the memory. The device is the CPU back end, so its
// addresses can be used directly and the kernels are plain functions.

#include <spillway/spillway.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LAYERS = 8, OPS = 3 * LAYERS, WORDS = 65536, STEPS = 3 };
#define BYTES ((int64_t)(WORDS * sizeof(uint32_t)))

// The executor's own keys for its storages. Activation 0 is the input.
#define WEIGHT(layer) (layer)
#define ACTIVATION(layer) (LAYERS + (layer))
#define GRADIENT(layer) (2 * LAYERS + 1 + (layer))
#define KEYS (3 * LAYERS + 1)

// Every op reads two tensors and writes a third, which may be one of the two.
typedef struct {
  const char* name;
  int left, right, result;
} Op;

static Op ops[OPS];
static int32_t tensor_of[KEYS];

static void Check(spillway_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "chain: %s\n", spillway_error_message(error));
  spillway_error_destroy(error);
  exit(1);
}

static void DefineStep(void) {
  Op* op = ops;
  for (int layer = 0; layer < LAYERS; ++layer) {
    *op++ = (Op){"forward", ACTIVATION(layer), WEIGHT(layer), ACTIVATION(layer + 1)};
  }
  for (int layer = LAYERS - 1; layer >= 0; --layer) {
    const int above = layer == LAYERS - 1 ? ACTIVATION(LAYERS) : GRADIENT(layer + 1);
    *op++ = (Op){"backward", above, ACTIVATION(layer), GRADIENT(layer)};
    *op++ = (Op){"update", WEIGHT(layer), GRADIENT(layer), WEIGHT(layer)};
  }
}

// Stands for arithmetic: one wrong bit in an operand changes the result.
static void Mix(const uint32_t* left, const uint32_t* right, uint32_t* result) {
  for (int i = 0; i < WORDS; ++i) result[i] = left[i] * 2654435761U + right[i] * 40503U + 1;
}

static void Generate(uint32_t* words, uint32_t seed) {
  for (int i = 0; i < WORDS; ++i) words[i] = seed = seed * 1664525U + 1013904223U;
}

static spillway_error* Launch(void* context, const spillway_operands* operands) {
  (void)context;
  Mix(operands->reads[0], operands->reads[1], operands->writes[0]);
  return NULL;
}

static spillway_kind KindOf(int key) {
  if (key < ACTIVATION(0)) return SPILLWAY_KIND_PARAMETER;
  if (key == ACTIVATION(0)) return SPILLWAY_KIND_INPUT;
  return key < GRADIENT(0) ? SPILLWAY_KIND_ACTIVATION : SPILLWAY_KIND_GRADIENT;
}

static spillway_graph* Record(void) {
  spillway_recorder* recorder;
  Check(spillway_recorder_create("chain", &recorder));
  for (int key = 0; key < KEYS; ++key) {
    Check(spillway_recorder_add_tensor(recorder, key, "", BYTES, KindOf(key), &tensor_of[key]));
  }
  for (const Op* op = ops; op < &ops[OPS]; ++op) {
    Check(spillway_recorder_use(recorder, op->left, SPILLWAY_ACCESS_READ));
    Check(spillway_recorder_use(recorder, op->right, SPILLWAY_ACCESS_READ));
    Check(spillway_recorder_use(recorder, op->result, SPILLWAY_ACCESS_WRITE));
    const double time_us = 2;  // An executor would measure it.
    const bool recomputable = op->result != op->left;
    Check(spillway_recorder_add_op(recorder, op->name, time_us, 0, recomputable, NULL));
  }
  spillway_graph* graph;
  Check(spillway_recorder_to_graph(recorder, &graph));
  spillway_recorder_destroy(recorder);
  return graph;
}

static spillway_plan* Plan(const spillway_graph* graph) {
  spillway_plan_options options;
  spillway_plan_options_init(&options, sizeof options);
  Check(spillway_budget_parse("40%", graph, NULL, &options.budget_bytes));
  spillway_plan* plan;
  Check(spillway_plan_create(graph, &options, &plan));

  spillway_prediction prediction;
  Check(spillway_plan_predict(plan, &prediction, sizeof prediction));
  printf("planned in %lld bytes: a simulated step takes %.0f us\n",
         (long long)prediction.budget_bytes, prediction.step_us);
  return plan;
}

// Trains under the runtime and in plain memory, and counts the weights that then differ.
static int Train(spillway_runtime* runtime) {
  static uint32_t plain[KEYS][WORDS];
  static uint32_t trained[WORDS];
  for (int layer = 0; layer < LAYERS; ++layer) {
    Generate(plain[WEIGHT(layer)], layer);
    Check(
        spillway_runtime_write(runtime, tensor_of[WEIGHT(layer)], 0, plain[WEIGHT(layer)], BYTES));
  }
  for (int step = 0; step < STEPS; ++step) {
    Generate(plain[ACTIVATION(0)], LAYERS + step);
    Check(
        spillway_runtime_write(runtime, tensor_of[ACTIVATION(0)], 0, plain[ACTIVATION(0)], BYTES));
    Check(spillway_runtime_run_step(runtime, NULL, Launch, NULL));
    for (const Op* op = ops; op < &ops[OPS]; ++op) {
      Mix(plain[op->left], plain[op->right], plain[op->result]);
    }
  }
  int wrong = 0;
  for (int layer = 0; layer < LAYERS; ++layer) {
    Check(spillway_runtime_read(runtime, tensor_of[WEIGHT(layer)], 0, trained, BYTES));
    wrong += memcmp(trained, plain[WEIGHT(layer)], BYTES) != 0;
  }
  return wrong;
}

int main(void) {
  DefineStep();
  spillway_graph* graph = Record();
  spillway_plan* plan = Plan(graph);
  spillway_device* device;
  Check(spillway_device_open("cpu", &device));
  spillway_runtime* runtime;
  Check(spillway_runtime_create(device, graph, plan, NULL, Launch, NULL, &runtime));

  const int wrong = Train(runtime);
  spillway_counters counters;
  Check(spillway_runtime_get_counters(runtime, &counters, sizeof counters));
  printf("%d steps, %lld swaps out, %lld ops recomputed, %d of %d weights wrong\n", STEPS,
         (long long)counters.to_host.copies, (long long)counters.recomputed_ops, wrong, LAYERS);

  spillway_runtime_destroy(runtime);
  spillway_device_destroy(device);
  spillway_plan_destroy(plan);
  spillway_graph_destroy(graph);
  return wrong == 0 && counters.planned_steps == STEPS ? 0 : 1;
}
