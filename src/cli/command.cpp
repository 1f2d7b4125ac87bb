#include "cli/command.h"

#include <algorithm>

#include "base/duration.h"
#include "base/size.h"
#include "base/text.h"
#include "base/text_reader.h"
#include "cli/messages.h"
#include "cli/program/node.h"
#include "cli/streams.h"
#include "profile/read/numbers.h"

namespace npukit::cli {
namespace {

Result<std::uint64_t> parse_count(std::string_view text) {
  const auto count = parse_integer<std::uint64_t>(text);
  if (count.value_or(0) != 0) return *count;
  return fail(ErrorCode::InvalidArgument, "'{}' is not a whole number above 0", text);
}

// Read as a list, 10,000 or 16,384 would silently become small numbers. 100,200 is a list.
bool looks_like_one_number(const std::vector<std::string_view>& items) {
  const auto is_group = [](std::string_view item) { return item.size() == 3; };
  const auto has_zero = [&](std::string_view item) { return is_group(item) && item[0] == '0'; };
  if (items.size() < 2) return false;
  if (std::ranges::any_of(items, has_zero)) return true;
  return items[0].size() <= 3 && std::all_of(items.begin() + 1, items.end(), is_group) &&
         (!is_group(items[0]) || !std::ranges::is_sorted(items));
}

Result<std::uint64_t> parse_positive_size(std::string_view text) {
  auto bytes = parse_size(text);
  if (bytes && *bytes == 0) return fail(ErrorCode::InvalidArgument, "the size must be above 0");
  return bytes;
}

Result<std::chrono::milliseconds> parse_positive_time(std::string_view text) {
  auto time = parse_duration(text);
  if (time && time->count() == 0) {
    return fail(ErrorCode::InvalidArgument, "the time must be above 0");
  }
  return time;
}

}  // namespace

Command Command::command(const std::string& name, const std::string& help,
                         const std::string& examples) const {
  const auto below = std::make_shared<Node>(name, node_->path + ' ' + name, help, examples);
  node_->add_subcommand(below);
  return Command(*below);
}

Command& Command::flag(std::string_view name, bool& value, const std::string& help) {
  node_->add_flag(std::string(name), help)->each([&value](const std::string& word) {
    value = word != "false";
  });
  return *this;
}

Command& Command::parsed(std::string_view form, Reader read, const std::string& help, Need need) {
  CLI::Option* option = node_->add_option(std::string(form.substr(0, form.find_first_of(" ."))));
  option->description(help)->option_text(std::string(form));
  option->take_all()->required(need == Need::Required);
  if (form.ends_with("...")) option->expected(1, -1)->allow_extra_args();
  node_->readers[option] = std::move(read);
  return *this;
}

Command& Command::text(std::string_view form, std::string& value, const std::string& help,
                       Need need) {
  const auto read = [&value](const std::string& word) -> Status {
    value = word;
    return {};
  };
  return parsed(form, read, help, need);
}

Command& Command::texts(std::string_view form, std::vector<std::string>& values,
                        const std::string& help, Need need) {
  const auto read = [&values](const std::string& word) -> Status {
    values.push_back(word);
    return {};
  };
  return parsed(form, read, help, need);
}

Command& Command::count(const std::string& name, std::uint64_t& value, const std::string& help,
                        std::uint64_t most) {
  const auto parse = [most](std::string_view text) -> Result<std::uint64_t> {
    auto count = parse_count(text);
    if (count.value_or(0) <= most) return count;
    return fail(ErrorCode::InvalidArgument, "'{}' is above the limit of {}", text, most);
  };
  return parsed(name + " N", into(value, parse), help);
}

Command& Command::counts(const std::string& name, std::vector<std::uint64_t>& values,
                         const std::string& help, Need need) {
  const auto read = [&values](const std::string& list) -> Status {
    const std::vector<std::string_view> items = split(list, ',');
    if (items.empty()) NPUKIT_TRY(parse_count(list));
    if (looks_like_one_number(items)) {
      return fail(ErrorCode::InvalidArgument,
                  "commas part the numbers in '{}', and group no digits; for several, use spaces",
                  list);
    }
    for (const std::string_view item : items) {
      NPUKIT_ASSIGN(values.emplace_back(), parse_count(trim(item)));
    }
    return {};
  };
  return parsed(name + " N...", read, help, need);
}

Command& Command::size(const std::string& name, std::uint64_t& bytes, const std::string& help,
                       Need need) {
  return parsed(name + " SIZE", into(bytes, parse_positive_size), help, need);
}

Command& Command::time(const std::string& name, std::chrono::milliseconds& value,
                       const std::string& help) {
  return parsed(name + " TIME", into(value, parse_positive_time), help);
}

Command& Command::offers(std::string_view words) {
  node_->offers[node_->arguments().back()] = words;
  return *this;
}

Command& Command::limit(std::uint64_t& rows, const std::string& help) {
  return count("-n,--limit,--top", rows, help);
}

Command& Command::encoding(std::string& name) {
  return parsed("--encoding NAME", into(name, parse_encoding),
                "Of text with no byte order mark, such as gbk or cp1252 (default: UTF-8)");
}

Command& Command::devices(Reader read_list, const std::string& help) {
  return parsed("-d,--devices,--device LIST", std::move(read_list), help);
}

Command& Command::program(std::vector<std::string>& words, const std::string& help, Need need) {
  texts("COMMAND...", words, help, need);
  node_->program = node_->arguments().back();
  return *this;
}

Command& Command::output(std::string& path, const std::string& by_default) {
  rule([&path, node = node_]() -> Status {
    if (!is_stdout(path) || !node->has("--json")) return {};
    return fail(ErrorCode::InvalidArgument, "--json and --output {} cannot share standard output",
                path);
  });
  return text("-o,--output FILE", path,
              fmt::format("The file to write, or - for standard output (default: {})", by_default));
}

Command& Command::force(bool& replace) {
  return flag("--force", replace, "Replace an output that exists");
}

Command& Command::implied_force() {
  node_->add_flag("--force")->description("Not needed: an output that exists is always replaced");
  return *this;
}

Command& Command::rule(std::function<Status()> holds) {
  node_->rules.push_back(std::move(holds));
  return *this;
}

Command& Command::not_both(const std::string& first, const std::string& second) {
  return rule([first, second, node = node_]() -> Status {
    if (!node->has(first) || !node->has(second)) return {};
    return fail(ErrorCode::InvalidArgument, "{} excludes {}: give only one", first, second);
  });
}

Command& Command::either(const std::string& first, const std::string& second) {
  return not_both(first, second).rule([first, second, node = node_]() -> Status {
    if (node->has(first) || node->has(second)) return {};
    return fail(ErrorCode::InvalidArgument, "{} or {} is required", first, second);
  });
}

Command& Command::refuses(const std::string& name, const std::string& why) {
  const CLI::Option* option = node_->add_option(name)->group("")->take_all();
  return rule([option, name, why, node = node_]() -> Status {
    if (!*option) return {};
    return fail(ErrorCode::InvalidArgument, "`{}` takes no {}: {}", node->path, name, why);
  });
}

Command& Command::blames_arguments() {
  node_->blames_arguments = true;
  return *this;
}

Command& Command::has_no_json() {
  node_->has_json = false;
  return *this;
}

void Command::runs(Action action) { node_->action = std::move(action); }

Status refuse_empty(std::string_view name, std::string_view value) {
  if (!value.empty()) return {};
  return fail(ErrorCode::InvalidArgument, "{} needs a value", name);
}

Result<double> parse_percent(std::string_view text) {
  const std::string_view number = text.substr(0, text.size() - (text.ends_with('%') ? 1 : 0));
  const auto millionths = profile::parse_scaled(trim(number), 6);
  if (millionths.value_or(-1) >= 0) return static_cast<double>(*millionths) / 1e6;
  return fail(ErrorCode::InvalidArgument, "'{}' is not a percentage such as 5%", text);
}

ExitStatus report_not_started(const Error& error) {
  print_error(error.message);
  return error.code == ErrorCode::NotFound ? ExitStatus::NoSuchProgram : ExitStatus::CannotRun;
}

}  // namespace npukit::cli
