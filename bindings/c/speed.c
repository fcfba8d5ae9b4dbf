// The C calls that bindings/bench times.
#include <closedts.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { CALLS = 1 << 18, ROUNDS = 15 };

static closedts_error error;
static closedts_range *ranges;
static closedts_state state;
static size_t count, order[CALLS];

static void must(closedts_code code) {
  if (code != CLOSEDTS_OK) {
    fprintf(stderr, "error %d: %s\n", code, error.message);
    exit(1);
  }
}

static void checks(void) {
  closedts_read read = {1, 0, CLOSEDTS_READ_PLAIN, false};
  uint64_t newest;
  for (int turn = 0; turn < CALLS; turn++) must(closedts_range_check(&ranges[order[turn]], &read, &newest, &error));
}

static void apply(closedts_range *range, const closedts_command *command) {
  closedts_applied applied;
  must(closedts_state_apply(&state, command, &applied, &error));
  must(closedts_range_applied(range, &state, &error));
}

static void writes(void) {
  for (int turn = 0; turn < CALLS; turn++) {
    closedts_write write;
    closedts_command command;
    must(closedts_range_write(&ranges[count - 1], 1, &write, &error));
    must(closedts_write_propose(&write, true, &command, &error));
    apply(&ranges[count - 1], &command);
  }
}

static void time_best(const char *name, void (*calls)(void)) {
  double best = 1e18;
  for (int round = 0; round < ROUNDS; round++) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    calls();
    clock_gettime(CLOCK_MONOTONIC, &end);
    double nanos = (double)(end.tv_sec - start.tv_sec) * 1e9 + (double)(end.tv_nsec - start.tv_nsec);
    best = nanos < best ? nanos : best;
  }
  printf("C %zu/%s %.1f ns\n", count, name, best / CALLS);
}

int main(void) {
  for (count = 1000; count <= 1000000; count *= 1000) {
    closedts_handle cluster, node;
    closedts_lease lease;
    closedts_settings settings = {"regional", NULL, 0};
    closedts_step acquire = {CLOSEDTS_STEP_ACQUIRE, 0, NULL, NULL, &lease};
    must(closedts_cluster_new(1, &cluster, &error));
    must(closedts_cluster_node(cluster, 1, false, &node, &error));
    must(closedts_node_range_lease(node, 3600000000000, &lease, &error));
    ranges = calloc(count, sizeof *ranges);
    for (size_t id = 0; id < count; id++) {
      closedts_command command;
      must(closedts_state_new(id, 0, &state, &error));
      must(closedts_node_open(node, &state, &settings, &ranges[id], &error));
      must(closedts_range_command(&ranges[id], &acquire, &command, &error));
      apply(&ranges[id], &command);
    }
    must(closedts_cluster_tick(cluster, &error));
    for (int turn = 0; turn < CALLS; turn++) order[turn] = (size_t)rand() % count;
    time_best("check", checks);
    time_best("write", writes);
    must(closedts_release(node, &error));
    must(closedts_release(cluster, &error));
    free(ranges);
  }
}
