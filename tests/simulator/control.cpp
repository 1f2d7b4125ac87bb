#include "control.h"

#include <fstream>

#include "machine.h"
#include "script.h"

using npukit::sim::machine;
using npukit::sim::script;

void npukit_sim_reset() { script().reset(); }
void npukit_sim_power_off() { machine().power_off(); }

void npukit_sim_fail(const char* name, int nth, int times, int code) {
  script().fail(name, nth, times, code);
}

int npukit_sim_calls(const char* name) { return script().calls(name); }
void npukit_sim_hide(const char* name) { script().hide(name); }
int npukit_sim_pose_as(const char* version) { return script().pose_as(version) ? 0 : -1; }
void npukit_sim_refuse_registration(int refuse) { script().refuse_registration = refuse != 0; }
void npukit_sim_refuse_pageable(int refuse) { script().refuse_pageable = refuse != 0; }
void npukit_sim_import(const void* pointer) { script().imported = pointer; }
void npukit_sim_transfer_time(int nanoseconds) { script().transfer_nanoseconds = nanoseconds; }
void* npukit_sim_bytes(const void* pointer) { return machine().locate(pointer, 1).bytes; }
void npukit_sim_capture(int capturing) { script().capturing = capturing != 0; }

int npukit_sim_count(const char* what) {
  const std::string_view name = what;
  if (name == "pageable_copies") return script().pageable_copies;
  if (name == "transfers") return script().transfers;
  if (name == "violations") return script().violations;
  return machine().count(name);
}

namespace {

struct Ledger {
  ~Ledger() {
    const std::string path = npukit::sim::setting("NPUKIT_SIM_LEDGER");
    if (path.empty()) return;
    std::ofstream file(path);
    file << "{\"calls\": " << npukit_sim_calls("*");
    for (const char* name : {"device_buffers", "pinned_buffers", "registrations", "streams",
                             "references", "initialisations", "reclaimed_buffers", "violations"}) {
      file << ", \"" << name << "\": " << npukit_sim_count(name);
    }
    file << "}\n";
  }
} const ledger;

}  // namespace
