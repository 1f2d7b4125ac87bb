#include "bind/journal.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/cpu_set.h"
#include "base/errors.h"
#include "base/file.h"
#include "base/text.h"

namespace npukit::bind {
namespace {

// A journal is lines of words, where "-" is nothing. It begins with this and its version, and its
// last line is "end".
constexpr std::string_view kMagic = "npukit-bind-journal";
constexpr int kVersion = 1;

const std::string& this_boot() {
  static const std::string id(trim(read_file("/proc/sys/kernel/random/boot_id").value_or("-")));
  return id;
}

std::uint64_t this_pid_namespace() {
  struct stat link{};
  return stat("/proc/self/ns/pid", &link) == 0 ? link.st_ino : 0;
}

std::string word_for(const Cpus& cpus) { return cpus.empty() ? "-" : format_cpu_list(cpus); }

std::string word_for(std::optional<int> number) { return number ? std::to_string(*number) : "-"; }

std::string word_for_path(std::string_view path) {
  if (path == "-") return "%2d";
  std::string word;
  for (const unsigned char c : path) {
    word += c > ' ' && c != '%' ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02x}", c);
  }
  return word.empty() ? "-" : word;
}

// Reads one line's words in turn, and remembers whether any was missing or malformed.
class Words {
 public:
  explicit Words(std::string_view line) : words_(split(line, ' ')) {}

  [[nodiscard]] bool all_read() const { return sound_ && next_ == words_.size(); }

  std::string_view text() { return next_++ < words_.size() ? words_[next_ - 1] : ""; }

  template <typename Integer = int>
  Integer number() {
    return checked(parse_integer<Integer>(text()));
  }

  std::optional<int> optional_number() {
    const std::string_view word = text();
    if (word == "-") return std::nullopt;
    return checked(parse_integer<int>(word));
  }

  std::optional<int> optional_cpu() {
    const std::optional<int> cpu = optional_number();
    sound_ = sound_ && cpu.value_or(0) >= 0 && cpu.value_or(0) < kMaxCpus;
    return cpu;
  }

  Cpus cpus() {
    const std::string_view word = text();
    return checked(parse_cpu_list(word == "-" ? "" : word));
  }

  std::string path() {
    std::string_view word = text();
    std::string path;
    if (word == "-") return path;
    while (!word.empty()) {
      unsigned char c = word[0];
      const std::size_t length = c == '%' && word.size() >= 3 ? 3 : 1;
      if (length == 3) std::from_chars(word.begin() + 1, word.begin() + 3, c, 16);
      path += static_cast<char>(c);
      word.remove_prefix(length);
    }
    return path;
  }

 private:
  template <typename Maybe>
  typename Maybe::value_type checked(const Maybe& value) {
    sound_ = sound_ && value.has_value();
    return value.value_or(typename Maybe::value_type{});
  }

  std::vector<std::string_view> words_;
  std::size_t next_ = 0;
  bool sound_ = true;
};

bool read_line(std::string_view line, Journal& journal) {
  Words words(line);
  const std::string_view key = words.text();
  if (key == "boot") {
    journal.boot = words.text();
  } else if (key == "process") {
    journal.pid_namespace = words.number<std::uint64_t>();
    journal.pid = words.number();
    journal.started = words.number<std::uint64_t>();
    journal.with_descendants = words.text() == "tree";
  } else if (key == "plan") {
    DevicePlan& plan = journal.plan;
    plan.device = words.number();
    plan.numa_node = words.number();
    plan.main = words.cpus();
    for (auto* field : {&plan.sq_cpu, &plan.cq_cpu, &plan.acl_cpu, &plan.release_cpu}) {
      *field = words.optional_cpu();
    }
    plan.sq_irq = words.optional_number();
    plan.cq_irq = words.optional_number();
    plan.pci_address = words.path();
  } else if (key == "masks") {
    journal.inherited = words.cpus();
    journal.given = words.cpus();
  } else if (key == "thread") {
    const std::pair<pid_t, std::uint64_t> thread{words.number(), words.number<std::uint64_t>()};
    journal.threads[thread] = words.cpus();
  } else if (key == "sq" || key == "cq" || key == "uvb") {
    journal.shared.push_back(
        {std::string(key), words.number(), words.path(), words.cpus(), words.cpus(), words.path()});
  } else {
    return false;
  }
  return words.all_read();
}

}  // namespace

Journal Journal::of(const Thread& process) {
  return {.boot = this_boot(),
          .pid_namespace = this_pid_namespace(),
          .pid = process.id,
          .started = process.started,
          .inherited = process.cpus};
}

std::string Journal::file_name() const {
  return fmt::format("{}-{}-{}.journal", pid, started, pid_namespace);
}

bool Journal::is_from_this_boot() const { return boot == this_boot(); }

bool Journal::is_running() const {
  if (!is_from_this_boot() || pid_namespace != this_pid_namespace()) return false;
  const auto process = find_process(pid);
  return process && process->started == started;
}

bool Journal::claims(const Shared& item) const {
  return std::ranges::any_of(shared, [&](const Shared& own) { return own.same_as(item); });
}

std::string format_journal(const Journal& journal) {
  const DevicePlan& plan = journal.plan;
  std::string text = fmt::format("{} {}\nboot {}\nprocess {} {} {} {}\n", kMagic, kVersion,
                                 journal.boot, journal.pid_namespace, journal.pid, journal.started,
                                 journal.with_descendants ? "tree" : "alone");
  text += fmt::format("plan {} {} {}", plan.device, plan.numa_node, word_for(plan.main));
  for (const auto field :
       {plan.sq_cpu, plan.cq_cpu, plan.acl_cpu, plan.release_cpu, plan.sq_irq, plan.cq_irq}) {
    text += fmt::format(" {}", word_for(field));
  }
  text += fmt::format(" {}\nmasks {} {}\n", word_for_path(plan.pci_address),
                      word_for(journal.inherited), word_for(journal.given));
  for (const auto& [thread, cpus] : journal.threads) {
    text += fmt::format("thread {} {} {}\n", thread.first, thread.second, word_for(cpus));
  }
  for (const Shared& item : journal.shared) {
    text += fmt::format("{} {} {} {} {} {}\n", item.role, item.id, word_for_path(item.owner),
                        word_for(item.before), word_for(item.after), word_for_path(item.root));
  }
  return text + "end\n";
}

Result<Journal> parse_journal(std::string_view text) {
  const auto lines = split(text, '\n');
  Words header(lines.empty() ? "" : lines[0]);
  if (header.text() != kMagic) return fail(ErrorCode::Corrupt, "it is not a journal");
  if (const int version = header.number(); version != kVersion) {
    return fail(ErrorCode::Incompatible,
                "it has format version {}, and this npukit reads version {}", version, kVersion);
  }
  if (lines.back() != "end") return fail(ErrorCode::Corrupt, "it is cut short");
  Journal journal;
  for (std::size_t i = 1; i + 1 < lines.size(); ++i) {
    if (!read_line(lines[i], journal)) return fail(ErrorCode::Corrupt, "line {} is damaged", i + 1);
  }
  if (journal.boot.empty() || journal.pid <= 0 || journal.inherited.empty()) {
    return fail(ErrorCode::Corrupt, "it is incomplete");
  }
  return journal;
}

}  // namespace npukit::bind
