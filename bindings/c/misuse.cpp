// Each mistake that a caller can make with a pointer or a handle is an error. It is C++, to show that
// the header is too.
#include <closedts.h>
#include <signal.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <thread>

static closedts_error error;

#define EXPECT(code, call)                                                      \
  if (int got = (call); got != (code)) {                                        \
    std::fprintf(stderr, "line %d: got %d: %s\n", __LINE__, got, error.message); \
    std::exit(1);                                                               \
  }
#define OK(call) EXPECT(CLOSEDTS_OK, call)
#define REFUSED(call) EXPECT(CLOSEDTS_INVALID_ARGUMENT, call)
#define SAYS(text) EXPECT(true, std::strstr(error.message, text) != nullptr)

int main() {
  closedts_handle cluster, node, keeper, none;
  closedts_state state, other, zeroed{};
  closedts_range range, no_range{};
  closedts_lease lease;
  closedts_command command;
  closedts_applied applied;
  closedts_write write;
  closedts_settings settings{"regional", nullptr, 0};
  closedts_read read{1, 0, CLOSEDTS_READ_PLAIN, false};
  uint64_t number;
  OK(closedts_cluster_new(1, &cluster, &error));
  OK(closedts_cluster_node(cluster, 1, false, &node, &error));
  OK(closedts_state_new(7, 0, &state, &error));
  OK(closedts_node_open(node, &state, &settings, &range, &error));
  OK(closedts_node_range_lease(node, 60000000000, &lease, &error));
  closedts_step acquire{CLOSEDTS_STEP_ACQUIRE, 0, nullptr, nullptr, &lease};
  OK(closedts_range_command(&range, &acquire, &command, &error));
  OK(closedts_state_apply(&state, &command, &applied, &error));
  OK(closedts_range_applied(&range, &state, &error));
  OK(closedts_cluster_tick(cluster, &error));
  OK(closedts_range_check(&range, &read, &number, nullptr));

  // Null pointers, and values that the library did not make.
  REFUSED(closedts_range_check(nullptr, &read, &number, &error));
  REFUSED(closedts_range_check(&range, nullptr, &number, &error));
  REFUSED(closedts_range_check(&range, &read, nullptr, nullptr));
  REFUSED(closedts_range_check(&no_range, &read, &number, &error));
  REFUSED(closedts_range_applied(&range, &zeroed, &error));
  REFUSED(closedts_node_negotiate(node, nullptr, 1, 0, false, &number, &error));
  REFUSED(closedts_node_connect(node, nullptr, &error));
  REFUSED(closedts_node_expected_closed(node, "\xff", &number, &error));
  REFUSED(closedts_cluster_node(cluster, 2, false, &none, &error));
  acquire.kind = 99;
  REFUSED(closedts_range_command(&range, &acquire, &command, &error));
  closedts_read odd{1, 0, 99, false};
  EXPECT(CLOSEDTS_LEASEHOLDER_ONLY, closedts_range_check(&range, &odd, &number, &error));
  EXPECT(CLOSEDTS_MALFORMED, closedts_state_decode(nullptr, 0, &other, &error));

  // Handles of the wrong kind, and writes that are ended twice.
  REFUSED(closedts_release(0, &error));
  REFUSED(closedts_release(UINT64_MAX, &error));
  REFUSED(closedts_clock_now(cluster, &number, &error));
  REFUSED(closedts_request_retry(node, 1, &error));
  OK(closedts_range_write(&range, 1, &write, &error));
  REFUSED(closedts_clock_now(write.handle, &number, &error));
  REFUSED(closedts_snapshot_finish(write.handle, &state, &error));
  closedts_write first = write;
  OK(closedts_release(write.handle, &error));
  OK(closedts_range_write(&range, 1, &write, &error)); // It has the same slot.
  REFUSED(closedts_release(first.handle, &error));
  REFUSED(closedts_write_move_above(&first, 5, &error));
  OK(closedts_write_propose(&write, true, &command, &error));
  REFUSED(closedts_write_propose(&write, true, &command, &error));
  REFUSED(closedts_release(write.handle, &error));

  // A panic stops at the boundary, and leaves the library working.
  OK(closedts_state_new(8, 0, &other, &error));
  EXPECT(CLOSEDTS_PANIC, closedts_range_applied(&range, &other, &error));
  SAYS("another range's");
  OK(closedts_keeper_new(node, false, 0, &keeper, &error));
  EXPECT(CLOSEDTS_PANIC, closedts_keeper_new(node, false, 0, &none, &error));

  // Text that does not fit is cut, and its whole length is given.
  closedts_handle lone;
  closedts_node_options options{1, 500000000, nullptr, false};
  OK(closedts_node_new(&options, &lone, &error));
  EXPECT(CLOSEDTS_TRANSPORT, closedts_node_embed(lone, "no such file", &error));
  SAYS("no such file");
  OK(closedts_node_connect(lone, "no such socket", &error));
  // If the link's thread took SIGPIPE, as when its sidecar dies, this would end the process.
  sigset_t pipe, before;
  sigemptyset(&pipe), sigaddset(&pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &pipe, &before);
  EXPECT(0, sigismember(&before, SIGPIPE));
  EXPECT(0, kill(getpid(), SIGPIPE));
  char text[8];
  for (size_t length = 0; length < sizeof text;) {
    OK(closedts_node_problems(lone, text, sizeof text, &length, &error));
  }
  EXPECT(0, std::strcmp(text, "no side"));
  OK(closedts_release(lone, &error));

  // A release ends another thread's wait, and its checks.
  closedts_handle timestamps;
  closedts_read never{UINT64_MAX, 0, CLOSEDTS_READ_PLAIN, false};
  OK(closedts_range_wait(&range, &never, &timestamps, &error));
  std::atomic<bool> started{false};
  std::thread other_thread([&] {
    uint64_t newest;
    closedts_waiting for_ever{0, 0, UINT64_MAX};
    started = true;
    REFUSED(closedts_timestamps_next(timestamps, &for_ever, &newest, nullptr));
    while (closedts_range_check(&range, &read, &newest, nullptr) == CLOSEDTS_OK) std::this_thread::yield();
  });
  while (!started) std::this_thread::yield();
  for (closedts_handle handle : {timestamps, keeper, cluster, node}) OK(closedts_release(handle, &error));
  other_thread.join();
  REFUSED(closedts_range_check(&range, &read, &number, &error));
  REFUSED(closedts_release(node, &error));
}
