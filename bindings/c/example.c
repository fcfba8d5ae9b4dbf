// Three nodes of the test cluster, with a loop in place of Raft. Node 1 writes, and node 2 serves the
// write as a follower: once it has closed, and then on request, from an event loop.
#include <closedts.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

enum { NODES = 3, RANGE = 7 };
static const uint64_t MILLISECOND = 1000000;

static closedts_error error;
static closedts_handle cluster, nodes[NODES], keeper;
static closedts_range replicas[NODES];
static closedts_state states[NODES];

static void must(closedts_code code) {
  if (code != CLOSEDTS_OK) {
    fprintf(stderr, "error %d: %s\n", code, error.message);
    exit(1);
  }
}

// Commits all that the keeper proposes, and applies it on every replica.
static void run_log(void) {
  closedts_duty duty;
  while (closedts_keeper_next(keeper, NULL, &duty, &error) == CLOSEDTS_OK) {
    for (int n = 0; n < NODES && duty.kind == CLOSEDTS_DUTY_PROPOSE; n++) {
      closedts_applied applied;
      closedts_code code = closedts_state_apply(&states[n], &duty.command, &applied, &error);
      if (code == CLOSEDTS_OK && applied.kind == CLOSEDTS_APPLIED_WRITE) {
        printf("node %d stores value %d\n", n + 1, (int)duty.data);
      }
      must(closedts_range_applied(&replicas[n], &states[n], &error));
    }
  }
}

static void run_for(int milliseconds) {
  for (; milliseconds > 0; milliseconds -= 10) {
    run_log();
    must(closedts_cluster_advance(cluster, 10 * MILLISECOND, &error));
  }
}

int main(void) {
  must(closedts_cluster_new(NODES, &cluster, &error));
  closedts_settings settings = {"regional", NULL, 0};
  for (int n = 0; n < NODES; n++) {
    must(closedts_cluster_node(cluster, n + 1, false, &nodes[n], &error));
    must(closedts_state_new(RANGE, 0, &states[n], &error));
    must(closedts_node_open(nodes[n], &states[n], &settings, &replicas[n], &error));
  }
  uint64_t leader = 1, range = RANGE, now, newest;
  must(closedts_keeper_new(nodes[0], false, 0, &keeper, &error));
  must(closedts_keeper_set_leader(keeper, &replicas[0], &leader, &error));
  run_for(10);

  closedts_write write;
  must(closedts_clock_now(nodes[0], &now, &error));
  must(closedts_range_write(&replicas[0], now, &write, &error));
  must(closedts_keeper_propose(keeper, &write, true, 42, &error));
  closedts_read read = {write.timestamp, 0, CLOSEDTS_READ_PLAIN, false};
  if (closedts_range_check(&replicas[1], &read, &newest, &error) == CLOSEDTS_NOT_CLOSED) {
    printf("node 2 cannot serve that moment yet: %s\n", error.message);
  }
  run_for(3100);
  must(closedts_range_check(&replicas[1], &read, &newest, &error));
  puts("node 2 serves it as a follower");

  closedts_handle request;
  closedts_waiting waiting = {0, 1, 0};
  struct pollfd woken = {0, POLLIN, 0};
  must(closedts_poller_new(&waiting.poller, &error));
  must(closedts_poller_descriptor(waiting.poller, &woken.fd, &error));
  must(closedts_node_request_present(nodes[1], &range, 1, false, &request, &error));
  closedts_code code;
  while ((code = closedts_request_ready(request, &waiting, &now, &error)) == CLOSEDTS_PENDING) {
    must(closedts_cluster_advance(cluster, 0, &error)); // A real transport needs no such call.
    uint64_t token;
    size_t count;
    if (poll(&woken, 1, 10000) != 1) return 1;
    must(closedts_poller_take(waiting.poller, &token, 1, &count, &error));
  }
  must(code);
  closedts_limits limits;
  must(closedts_request_confirm(request, &states[1], &limits, &error));
  puts("node 2 serves the present on request");

  closedts_handle all[] = {request, waiting.poller, keeper, nodes[0], nodes[1], nodes[2], cluster};
  for (size_t n = 0; n < sizeof all / sizeof *all; n++) must(closedts_release(all[n], &error));
  return 0;
}
