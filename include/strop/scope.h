/* Times scopes on the host, and writes a trace that `strop profile` and Perfetto read. It needs only C11 or C++11 and
 * their standard libraries, so it can be copied into any program. docs/scopes.md describes it.
 *
 * A recorder belongs to one thread at a time. Names are not copied, and must live until the trace is written. */

#ifndef STROP_SCOPE_H
#define STROP_SCOPE_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming) */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef struct strop_event {
  const char* name;
  /* Null for a whole run. */
  const char* op;
  uint64_t start;
  uint64_t end;
} strop_event;

typedef struct strop_recorder {
  /* If set, it is called as each scope begins and ends, and returns once the device has finished what it was given. */
  void (*synchronize)(void* context);
  void* context;
  /* The scopes that came after the recorder was full. */
  size_t dropped;

  strop_event* events;
  size_t count;
  size_t capacity;
  uint64_t first_tick;
  uint64_t first_ns;
} strop_recorder;

static inline uint64_t strop_clock_ns(void) {
  struct timespec now;
#ifdef CLOCK_MONOTONIC
  clock_gettime(CLOCK_MONOTONIC, &now);
#else
  timespec_get(&now, TIME_UTC);
#endif
  return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

/* The processor's own counter, which takes half as long to read as the clock. Define STROP_SCOPE_USE_CLOCK where its
 * rate varies, or differs between cores. */
static inline uint64_t strop_tick(void) {
#if !defined(STROP_SCOPE_USE_CLOCK) && defined(__GNUC__) && defined(__x86_64__)
  return __builtin_ia32_rdtsc();
#elif !defined(STROP_SCOPE_USE_CLOCK) && defined(__GNUC__) && defined(__aarch64__)
  uint64_t ticks;
  __asm__ __volatile__("mrs %0, cntvct_el0" : "=r"(ticks));
  return ticks;
#else
  return strop_clock_ns();
#endif
}

/* Makes room for `capacity` scopes, of 32 bytes each. Returns 0, or -1 without the memory; the recorder then drops
 * every scope. */
static inline int strop_recorder_open(strop_recorder* recorder, size_t capacity) {
  strop_event* const events = (strop_event*)calloc(capacity, sizeof(strop_event));
  /* Touching the pages now keeps their faults out of the scopes. */
  for (size_t i = 0; events && i < capacity; i += 64) ((volatile strop_event*)events)[i].start = 0;
  const uint64_t ns = strop_clock_ns();
  const strop_recorder opened = {NULL, NULL, 0, events, 0, events ? capacity : 0, strop_tick(), ns};
  *recorder = opened;
  return events ? 0 : -1;
}

static inline void strop_recorder_close(strop_recorder* recorder) {
  free(recorder->events);
  recorder->events = NULL;
  recorder->count = recorder->capacity = 0;
}

/* Returns what `strop_end` and `strop_end_run` take as `start`. */
static inline uint64_t strop_begin(strop_recorder* recorder) {
  if (recorder->synchronize) recorder->synchronize(recorder->context);
  return strop_tick();
}

/* `op` is what the profile sums scopes by, such as "Conv" or "copy". */
static inline void strop_end(strop_recorder* recorder, uint64_t start, const char* name, const char* op) {
  const strop_event event = {name, op, start, strop_begin(recorder)};
  if (recorder->count < recorder->capacity) {
    recorder->events[recorder->count++] = event;
  } else {
    ++recorder->dropped;
  }
}

/* Ends a scope round one whole inference. The profile gives means for one of these. */
static inline void strop_end_run(strop_recorder* recorder, uint64_t start) { strop_end(recorder, start, NULL, NULL); }

static inline void strop_write_text(FILE* file, const char* text) {
  for (; text && *text; ++text) {
    const unsigned char byte = (unsigned char)*text;
    if (byte < 0x20 || byte == '"' || byte == '\\') {
      fprintf(file, "\\u%04x", byte);
    } else {
      fputc(byte, file);
    }
  }
}

/* Returns 0, or -1 with `errno` set. */
static inline int strop_recorder_write(const strop_recorder* recorder, const char* path) {
  /* The counter's rate follows from the clock, over at least a millisecond. */
  uint64_t elapsed_ns = 0;
  while (elapsed_ns < 1000000) elapsed_ns = strop_clock_ns() - recorder->first_ns;
  const double ns_per_tick = (double)elapsed_ns / (double)(strop_tick() - recorder->first_tick);

  FILE* const file = fopen(path, "w");
  if (!file) return -1;
  fputc('[', file);
  for (size_t i = 0; i < recorder->count; ++i) {
    const strop_event* const event = &recorder->events[i];
    const long long start = (long long)((double)(event->start - recorder->first_tick) * ns_per_tick);
    const long long end = (long long)((double)(event->end - recorder->first_tick) * ns_per_tick);
    /* With an exponent, since a locale may change the decimal point. */
    fprintf(file, "%s\n{\"ph\":\"X\",\"pid\":0,\"tid\":0,\"ts\":%llde-3,\"dur\":%llde-3,", i ? "," : "", start,
            end - start);
    if (!event->op) {
      fputs("\"cat\":\"Session\",\"name\":\"model_run\",\"args\":{}}", file);
      continue;
    }
    fputs("\"cat\":\"Node\",\"name\":\"", file);
    strop_write_text(file, event->name);
    fputs("_kernel_time\",\"args\":{\"provider\":\"scope\",\"op_name\":\"", file);
    strop_write_text(file, event->op);
    fputs("\"}}", file);
  }
  if (recorder->dropped) {
    fprintf(file, "%s\n{\"ph\":\"M\",\"pid\":0,\"tid\":0,\"cat\":\"Session\",\"name\":\"scopes_dropped\"}",
            recorder->count ? "," : "");
  }
  fputs("\n]\n", file);
  const int failed = ferror(file);
  return fclose(file) != 0 || failed ? -1 : 0;
}

#ifdef __cplusplus
namespace strop {

class Recorder : public strop_recorder {
 public:
  explicit Recorder(size_t room = 1 << 20) : strop_recorder() { strop_recorder_open(this, room); }
  ~Recorder() { strop_recorder_close(this); }
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  /* False, with `errno` set, if it fails. */
  bool write(const char* path) const { return strop_recorder_write(this, path) == 0; }
};

/* Times its own life. Without a name, it stands for one whole inference. */
class TimedScope {
 public:
  explicit TimedScope(strop_recorder& recorder, const char* name = nullptr, const char* op = nullptr)
      : recorder_(recorder), name_(name), op_(op ? op : name), start_(strop_begin(&recorder)) {}
  ~TimedScope() { strop_end(&recorder_, start_, name_, op_); }
  TimedScope(const TimedScope&) = delete;
  TimedScope& operator=(const TimedScope&) = delete;

 private:
  strop_recorder& recorder_;
  const char* name_;
  const char* op_;
  uint64_t start_;
};

}  // namespace strop
#endif

/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
