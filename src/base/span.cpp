#include "base/span.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <filesystem>

#include "base/environment.h"
#include "base/errors.h"
#include "base/file.h"
#include "base/log.h"

namespace npukit {
namespace {

constexpr std::size_t kMaxSpans = std::size_t{1} << 20;

struct Record {
  std::atomic<const char*> name;  // Stored last: null until the rest is there.
  std::atomic<std::uint64_t> start_ns;
  std::atomic<std::uint64_t> end_ns;
  std::atomic<std::int64_t> thread;
};
constexpr std::size_t kRecordBytes = kMaxSpans * sizeof(Record);

Record* records = nullptr;  // Mapped once and for good: a late span may still write to it.
std::atomic<std::size_t> spans_seen{0};
thread_local std::int64_t this_thread = 0;

// Wall time, which is what CANN's timelines use.
std::uint64_t now_ns(const char* /*name*/) {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

void keep(const char* name, std::uint64_t start_ns) {
  const std::size_t slot = spans_seen.fetch_add(1, std::memory_order_relaxed);
  if (slot >= kMaxSpans) return;
  if (this_thread == 0) this_thread = syscall(SYS_gettid);
  Record& record = records[slot];
  record.end_ns.store(std::max(now_ns(name), start_ns), std::memory_order_relaxed);
  record.start_ns.store(start_ns, std::memory_order_relaxed);
  record.thread.store(this_thread, std::memory_order_relaxed);
  record.name.store(name, std::memory_order_release);
}

constexpr SpanSink kMemorySink{now_ns, keep};

void forget_records() {
  spans_seen = 0;
  this_thread = 0;
  madvise(records, kRecordBytes, MADV_DONTNEED);
}

Status write_records(const std::string& path) {
  constexpr std::size_t kWriteBytes = 1 << 16;
  const FileDescriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (const int error = errno; !file) return fail_errno(error, "create " + path);
  const pid_t pid = getpid();
  std::string text = fmt::format(
      R"([{{"ph":"M","name":"process_name","pid":{},"tid":0,"args":{{"name":"npukit"}}}})", pid);
  const std::size_t seen = spans_seen;
  for (std::size_t i = 0; i < std::min(seen, kMaxSpans); ++i) {
    const char* const name = records[i].name;
    if (name == nullptr) continue;
    const std::uint64_t start = records[i].start_ns;
    const std::uint64_t length = records[i].end_ns - start;
    text += ",\n";
    text += fmt::format(
        R"({{"ph":"X","name":"{}","pid":{},"tid":{},"ts":{}.{:03},"dur":{}.{:03}}})", name, pid,
        records[i].thread.load(), start / 1000, start % 1000, length / 1000, length % 1000);
    if (text.size() >= kWriteBytes)
      NPUKIT_TRY(write_all(file.get(), path, std::exchange(text, {})));
  }
  if (seen > kMaxSpans) {
    log(LogLevel::Warning, "{} holds only the first {} of {} spans", path, kMaxSpans, seen);
  }
  return write_all(file.get(), path, text + "]\n");
}

Status trace_until_exit(const std::string& folder_name) {
  std::error_code error;
  // Resolved now, because the process may change its directory.
  static const std::filesystem::path folder = std::filesystem::absolute(folder_name, error);
  NPUKIT_TRY(start_span_trace());
  std::atexit([] {
    if (spans_seen == 0) return;
    std::error_code ignored;
    std::filesystem::create_directories(folder, ignored);
    const Status written = finish_span_trace(folder / fmt::format("spans_{}.json", getpid()));
    if (!written) log(LogLevel::Warning, "NPUKIT_SPANS: {}", written.error().message);
  });
  return {};
}

std::uint64_t (*mstx_range_start)(const char*, void*) = nullptr;
void (*mstx_range_end)(std::uint64_t) = nullptr;

constexpr SpanSink kMstxSink{[](const char* name) { return mstx_range_start(name, nullptr); },
                             [](const char*, std::uint64_t range) { mstx_range_end(range); }};

Status send_to_mstx() {
  const auto root = environment("ASCEND_HOME_PATH");
  for (const char* folder : {"/lib64/", "/tools/mstx/lib64/", ""}) {
    const std::string path = (root && *folder != '\0' ? *root + folder : "") + "libms_tools_ext.so";
    void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) continue;
    mstx_range_start =
        reinterpret_cast<decltype(mstx_range_start)>(dlsym(library, "mstxRangeStartA"));
    mstx_range_end = reinterpret_cast<decltype(mstx_range_end)>(dlsym(library, "mstxRangeEnd"));
    if (mstx_range_start == nullptr || mstx_range_end == nullptr) continue;
    // A library's first call may set it up, which must not happen under the writer lock.
    mstx_range_end(mstx_range_start("npukit.load", nullptr));
    span_sink = &kMstxSink;
    return {};
  }
  return fail(ErrorCode::Device, "cannot load mstx (libms_tools_ext.so); source CANN's set_env.sh");
}

[[gnu::constructor]] void obey_environment() {
  const auto target = environment("NPUKIT_SPANS");
  if (!target || is_word_for_off(*target) || span_sink != nullptr) return;
  const Status started = *target == "ascend" ? send_to_mstx() : trace_until_exit(*target);
  if (!started) log(LogLevel::Warning, "NPUKIT_SPANS: {}", started.error().message);
}

}  // namespace

std::uint64_t Span::begin(const SpanSink& sink, const char* name) { return sink.begin(name); }

Status start_span_trace() {
  static const int map_error = [] {
    void* const memory = mmap(nullptr, kRecordBytes, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) return errno;
    records = static_cast<Record*>(memory);
    return pthread_atfork(nullptr, nullptr, forget_records);
  }();
  if (map_error != 0) return fail_errno(map_error, "reserve memory for spans");
  const SpanSink* none = nullptr;
  if (!span_sink.compare_exchange_strong(none, &kMemorySink)) {
    return fail(ErrorCode::Busy, "the store's spans are being recorded already");
  }
  return {};
}

Status finish_span_trace(const std::string& path) {
  const SpanSink* ours = &kMemorySink;
  span_sink.compare_exchange_strong(ours, nullptr);
  Status written = write_records(path);
  if (!written) unlink(path.c_str());  // Half a trace would fail whatever reads the folder.
  forget_records();
  return written;
}

}  // namespace npukit
