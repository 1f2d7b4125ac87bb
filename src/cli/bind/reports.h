// What the bind commands print: json.cpp has the form for programs, and text.cpp that for people.
#pragma once

#include "cli/messages.h"
#include "npukit/bind.h"
#include "topology/host.h"

namespace npukit::cli {

struct Applied {
  bind::Binding binding;
  bind::ApplyOptions how;
};

void print_as_json(const topology::Host& host);
void print_as_json(const bind::Plan& plan);
void print_as_json(const Applied& applied);
void print_as_json(const bind::Finished& finished);
void print_as_json(const bind::CheckReport& report);
void print_as_json(const bind::UndoReport& report);

void print_as_text(const topology::Host& host);
void print_as_text(const bind::Plan& plan);
void print_as_text(const Applied& applied);
void print_as_text(const bind::CheckReport& report);
void print_as_text(const bind::UndoReport& report);

template <typename Report>
void print_report(const Report& report, bool json) {
  json ? print_as_json(report) : print_as_text(report);
}

}  // namespace npukit::cli
