#include "topology/npu_smi.h"

#include <fmt/format.h>

#include <mutex>

#include "base/environment.h"
#include "base/errors.h"
#include "base/literal.h"
#include "base/text.h"
#include "topology/files.h"

namespace npukit::topology {
namespace {

constexpr unsigned kDefaultTimeoutSeconds = 10;

std::string command_of(const Question& question) {
  return fmt::format("npu-smi {}", fmt::join(question.arguments, " "));
}

Result<std::chrono::seconds> timeout() {
  const auto text = environment("NPUKIT_NPU_SMI_TIMEOUT");
  const unsigned seconds =
      text ? parse_integer<unsigned>(*text).value_or(0) : kDefaultTimeoutSeconds;
  if (seconds > 0) return std::chrono::seconds(seconds);
  return fail(ErrorCode::InvalidArgument,
              "NPUKIT_NPU_SMI_TIMEOUT is '{}', but must be a whole number of seconds above 0",
              *text);
}

Result<Captured> run(const Question& question) {
  NPUKIT_ASSIGN(const auto limit, timeout());
  Program program{question.arguments, {{"LC_ALL", "C"}, {"LANG", "C"}, {"LANGUAGE", "C"}}};
  program.arguments.insert(program.arguments.begin(), "npu-smi");
  auto reply = run_captured(program, limit);
  if (reply) return reply;
  if (reply.error().code == ErrorCode::NotFound) {
    return fail(ErrorCode::NotFound,
                "npu-smi is not in PATH; install the Ascend driver, mount /usr/local/bin/npu-smi "
                "into the container, or read a capture with --host");
  }
  if (reply.error().code == ErrorCode::Timeout) {
    return fail(ErrorCode::Timeout,
                "`{}` timed out after {} s; check the driver, or raise NPUKIT_NPU_SMI_TIMEOUT",
                command_of(question), limit.count());
  }
  return reply;
}

Result<Captured> run_once(const Question& question) {
  static std::mutex mutex;
  static std::map<std::string, Captured> answers;
  // Another PATH may hold another npu-smi.
  const std::string key = environment("PATH").value_or("") + '\0' + question.file;
  const std::scoped_lock lock(mutex);
  if (const auto known = answers.find(key); known != answers.end()) return known->second;
  auto reply = run(question);
  if (reply && reply->status == 0) answers[key] = *reply;
  return reply;
}

Result<Captured> recorded(const Question& question, const std::string& root) {
  auto text = read_text(root + "/npu-smi/" + question.file);
  if (text) return Captured{0, std::move(*text)};
  return fail(text.error().code, "{}; the capture needs the output of `{}` there",
              text.error().message, command_of(question));
}

}  // namespace

Question Question::summary() { return {{"info"}, "info.txt"}; }

Question Question::device_map() { return {{"info", "-m"}, "info-m.txt"}; }

Question Question::topology() { return {{"info", "-t", "topo"}, "topo.txt"}; }

Question Question::board(int card, std::optional<int> chip) {
  Question question{{"info", "-t", "board", "-i", std::to_string(card)},
                    fmt::format("board-{}.txt", card)};
  if (chip) {
    question.arguments.insert(question.arguments.end(), {"-c", std::to_string(*chip)});
    question.file = fmt::format("board-{}-{}.txt", card, *chip);
  }
  return question;
}

const Result<Captured>& NpuSmi::reply(const Question& question) {
  const auto [entry, is_new] = replies_.try_emplace(question.file);
  Result<Captured>& answer = entry->second;
  if (is_new && hang_) {
    answer = Failure(*hang_);
  } else if (is_new) {
    answer = root_.empty() ? run_once(question) : recorded(question, root_);
    if (!answer && answer.error().code == ErrorCode::Timeout) hang_ = answer.error();
  }
  return answer;
}

Result<std::string> NpuSmi::ask(const Question& question) {
  const Result<Captured>& answer = reply(question);
  NPUKIT_TRY(answer);
  if (answer->status == 0) return answer->output;
  const std::string_view said =
      trim(trim(answer->errors).empty() ? answer->output : answer->errors);
  return fail(ErrorCode::Device,
              "`{}` failed with exit status {}: {}; check the driver, and that this user or "
              "container may use the devices",
              command_of(question), answer->status, as_literal(said.substr(0, 200)));
}

Error NpuSmi::unreadable(const Question& question, const Error& cause) const {
  if (!root_.empty()) {
    return {ErrorCode::Corrupt,
            fmt::format("cannot read {}/npu-smi/{}: {}; it must hold the output of `{}`", root_,
                        question.file, cause.message, command_of(question))};
  }
  return {ErrorCode::Corrupt,
          fmt::format("cannot read the output of `{}`: {}; run it by hand, and if it looks right, "
                      "report this with `npukit bind capture DIR`",
                      command_of(question), cause.message)};
}

}  // namespace npukit::topology
