// The thread pool. It runs each box of a launch once, in the default floating-point environment,
// with scratch memory that belongs to the thread. Trusted.
#include <fenv.h>
#include <float.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

enum { OK, NO_MEMORY, BAD_FLOATS };
enum { ALIGNMENT = 64, SPIN_NANOSECONDS = 200000 };

struct launch {
  void (*kernel)(void *const *, const int64_t *, const int64_t *, void *const *);
  const int64_t *sizes, *boxes, *scratch_bytes;
  int64_t box_count, box_length, scratch_count;
};

struct arena {
  size_t bytes;
  _Alignas(ALIGNMENT) char memory[];
};

static pthread_key_t arena_key;
static pthread_mutex_t in_use = PTHREAD_MUTEX_INITIALIZER, bed = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t alarm_bell = PTHREAD_COND_INITIALIZER;
static int64_t workers;
static const struct launch *current;
static void *const *current_buffers;
static _Atomic int64_t unclaimed, unfinished, sleepers;
static _Atomic int failure;

static size_t padded(size_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

// Rounding to nearest, and subnormals neither flushed nor read as zero.
static int floats_are_standard(void) {
  volatile float one = 1, small = FLT_EPSILON * 0.75f, tiny = FLT_MIN;
  volatile float half = tiny / 2;
  return one + small > one && -one - small < -one && half * 2 == tiny;
}

static int run_box(const struct launch *launch, void *const *buffers, int64_t box) {
  size_t bytes = 0;
  for (int64_t n = 0; n < launch->scratch_count; n++) bytes += padded(launch->scratch_bytes[n]);
  struct arena *arena = pthread_getspecific(arena_key);
  if (!arena || arena->bytes < bytes) {
    free(arena);
    arena = aligned_alloc(ALIGNMENT, sizeof *arena + bytes);
    pthread_setspecific(arena_key, arena);
    if (!arena) return NO_MEMORY;
    arena->bytes = bytes;
  }
  void *scratch[launch->scratch_count + 1];
  char *next = arena->memory;
  for (int64_t n = 0; n < launch->scratch_count; n++) {
    scratch[n] = next;
    next += padded(launch->scratch_bytes[n]);
  }
  fenv_t callers;
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);
  int standard = floats_are_standard();
  if (standard)
    launch->kernel(buffers, launch->sizes, launch->boxes + box * launch->box_length, scratch);
  fesetenv(&callers);
  return standard ? OK : BAD_FLOATS;
}

// A claim keeps the launch alive, so `current` is read only after one has succeeded.
static void help(void) {
  for (int64_t left = unclaimed; left > 0;) {
    if (!atomic_compare_exchange_weak(&unclaimed, &left, left - 1)) continue;
    int status = run_box(current, current_buffers, left - 1);
    if (status) failure = status;
    unfinished--;
    left = unclaimed;
  }
}

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void *work(void *unused) {
  for (;;) {
    help();
    // Launches come in bursts, and waking a thread costs more than a small kernel does.
    for (int64_t start = now(); unclaimed <= 0 && now() - start < SPIN_NANOSECONDS;) sched_yield();
    if (unclaimed > 0) continue;
    pthread_mutex_lock(&bed);
    sleepers++;
    while (unclaimed <= 0) pthread_cond_wait(&alarm_bell, &bed);
    sleepers--;
    pthread_mutex_unlock(&bed);
  }
  return unused;
}

// If a thread cannot be started, the others take its boxes.
static void hire(int64_t wanted) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  for (pthread_t thread; workers < wanted && !pthread_create(&thread, NULL, work, NULL); workers++)
    pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

int tokitai_launch(const struct launch *launch, void *const *buffers) {
  int status = OK;
  if (launch->box_count < 2 || pthread_mutex_trylock(&in_use)) {
    for (int64_t box = 0; box < launch->box_count && !status; box++)
      status = run_box(launch, buffers, box);
    return status;
  }
  if (workers < launch->box_count - 1) hire(launch->box_count - 1);
  current = launch;
  current_buffers = buffers;
  failure = OK;
  unfinished = launch->box_count;
  unclaimed = launch->box_count;
  if (sleepers) {
    pthread_mutex_lock(&bed);
    pthread_cond_broadcast(&alarm_bell);
    pthread_mutex_unlock(&bed);
  }
  help();
  while (unfinished) sched_yield();
  status = failure;
  pthread_mutex_unlock(&in_use);
  return status;
}

// The child of a fork has none of the workers, and may have copied their locks while held.
static void start_afresh(void) {
  pthread_mutex_init(&in_use, NULL);
  pthread_mutex_init(&bed, NULL);
  pthread_cond_init(&alarm_bell, NULL);
  workers = unclaimed = unfinished = sleepers = 0;
}

__attribute__((constructor)) static void set_up(void) {
  pthread_key_create(&arena_key, free);
  pthread_atfork(NULL, NULL, start_afresh);
}
