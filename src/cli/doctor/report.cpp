#include "cli/doctor/report.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdio>

#include "base/environment.h"
#include "cli/terminal.h"

namespace npukit::cli::doctor {
namespace {

// Both by Verdict.
constexpr std::array<std::string_view, 4> kVerdictNames = {"ok", "skipped", "warning", "problem"};
constexpr std::array kColours = {Colour::Green, Colour::Plain, Colour::Yellow, Colour::Red};

// Only these are reported: others may hold secrets.
constexpr std::array kVariables = {
    "NPUKIT_RUNTIME", "ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME",       "ASCEND_TOOLKIT_PATH",
    "ASCEND_HOME",    "ASCEND_OPP_PATH",  "ASCEND_RT_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"};

// The path of a home folder gives away its user's name.
void hide_home(Json& value, const std::string& home) {
  if (value.is_structured()) {
    for (Json& part : value) hide_home(part, home);
  }
  if (!value.is_string()) return;
  auto& text = value.get_ref<std::string&>();
  const auto is_in_name = [&](std::size_t at) {
    return at < text.size() && std::isalnum(static_cast<unsigned char>(text[at])) != 0;
  };
  for (std::size_t at = 0; (at = text.find(home, at)) != std::string::npos; ++at) {
    if (!is_in_name(at - 1) && !is_in_name(at + home.size())) text.replace(at, home.size(), "~");
  }
}

void print(const Finding& finding) {
  const auto index = static_cast<std::size_t>(finding.verdict);
  const std::string verdict =
      coloured(fmt::format("{:8}", kVerdictNames.at(index)), kColours.at(index), STDOUT_FILENO);
  std::string subject = finding.name;
  if (finding.details.contains("device"))
    subject += fmt::format(" {}", finding.details["device"].dump());
  fmt::print("{} {:22} {}\n", verdict, subject, printable(finding.summary));
  if (!finding.remedy.empty()) fmt::print("{:>31} {}\n", "remedy:", printable(finding.remedy));
  std::fflush(stdout);
}

}  // namespace

void Finding::flag(Verdict severity, const std::string& what, const std::string& cure) {
  verdict = std::max(verdict, severity);
  summary.append(summary.empty() ? "" : "; ").append(what);
  remedy.append(remedy.empty() ? "" : " ").append(cure);
}

Json to_json(const Finding& finding) {
  return {{"name", finding.name},
          {"status", kVerdictNames.at(static_cast<std::size_t>(finding.verdict))},
          {"summary", finding.summary},
          {"remedy", finding.remedy},
          {"details", finding.details}};
}

Finding finding_from(const Json& json) {
  const auto verdict = std::ranges::find(kVerdictNames, json.at("status").get<std::string>());
  return {json.at("name"), json.at("summary"), json.at("details"),
          static_cast<Verdict>(verdict - kVerdictNames.begin()), json.at("remedy")};
}

void Report::add(const Finding& finding) {
  findings_.push_back(finding);
  if (!json_) print(finding);
}

void Report::finish(const std::string& runtime) const {
  if (!json_) {
    fmt::print("\n{}, {}.\n", counted(count(Verdict::Problem), "problem"),
               counted(count(Verdict::Warning), "warning"));
    return;
  }
  Json variables = Json::object();
  for (const char* name : kVariables) {
    if (const auto value = environment(name)) variables[name] = *value;
  }
  Json checks = Json::array();
  for (const Finding& finding : findings_) checks.push_back(to_json(finding));
  Json report = {{"npukit_version", NPUKIT_VERSION},
                 {"runtime", runtime},
                 {"ok", !has_problem()},
                 {"environment", variables},
                 {"checks", checks}};
  std::string home = environment("HOME").value_or("");
  while (home.ends_with('/')) home.pop_back();
  if (home.starts_with('/')) hide_home(report, home);
  print_json(report);
}

std::ptrdiff_t Report::count(Verdict verdict) const {
  return std::ranges::count(findings_, verdict, &Finding::verdict);
}

}  // namespace npukit::cli::doctor
