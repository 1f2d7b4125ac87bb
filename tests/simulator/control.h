/* Controls for the simulated libascendcl.so and libcuda.so.1. Each library exports its own set.
 *
 * From Python, with NPUKIT_RUNTIME=ascend and ASCEND_HOME_PATH=<build>/tests/simulator/cann:
 *
 *   acl = ctypes.CDLL(os.environ["ASCEND_HOME_PATH"] + "/lib64/libascendcl.so")
 *   acl.npukit_sim_fail(b"aclrtMemcpyBatch", 1, 1, 507899)   # the next batch fails
 *   acl.npukit_sim_calls(b"aclrtMemcpyBatch")
 *
 * Every number here is an int, so ctypes needs no prototypes. Any thread may call these.
 *
 * Read when the library is loaded:
 *   NPUKIT_SIM_VERSION   as npukit_sim_pose_as()
 *   NPUKIT_SIM_DEVICES   how many devices there are, each of 64 GiB: 1 to 16 (default 2)
 *   ASCEND_RT_VISIBLE_DEVICES  lowers that number to the length of its list
 *
 * Read by libdcmi.so:
 *   NPUKIT_SIM_950       pcie or ub: it is the driver of that Ascend 950 board
 *
 * For programs that cannot call the functions below:
 *   NPUKIT_SIM_FAIL      NAME:NTH:TIMES:CODE, as npukit_sim_fail(); several with commas between
 *   NPUKIT_SIM_RAISE     NAME:NTH:SIGNAL sends the process that signal during that call
 *   NPUKIT_SIM_BROKEN    a device that cannot be opened
 *   NPUKIT_SIM_TAKEN     a file, read at each use, with the bytes that other processes have on each
 *                        device, separated by spaces
 *   NPUKIT_SIM_OVERHEAD  if set, an allocation costs 32 bytes more, rounded up to 2 MiB
 *   NPUKIT_SIM_CORRUPT   if set, each copy to a device gets its last byte wrong
 *   NPUKIT_SIM_LEDGER    a file that gets, at exit, a JSON object with "calls" and the counts of
 *                        npukit_sim_count()
 */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Zeroes the counts and undoes every setting below. Memory, streams and contexts stay. */
void npukit_sim_reset(void);

/* Drops all memory, streams and contexts too, as an application does that finalises the runtime. */
void npukit_sim_power_off(void);

/* Makes `times` calls of `name` (0: all) return `code`, from the `nth` call after now (1: the
 * next). The name "*" means all functions, counted together. A failed call does nothing, so a
 * failed synchronise leaves its copies queued; but a failed aclrtMemcpyBatch lands half of its
 * copies, unless the code is 207000. */
void npukit_sim_fail(const char* name, int nth, int times, int code);

/* The calls of `name`, or of "*", failed ones included. */
int npukit_sim_calls(const char* name);

/* Makes dlsym() miss `name`. It changes nothing for whoever has looked it up already. Do not
 * look a hidden name up through ctypes: it gets null with no dlerror(), and Python 3.11 crashes. */
void npukit_sim_hide(const char* name);

/* Hides what an older release lacks: CANN "7.0", "8.1", "8.3" or "8.5", or CUDA "12.4", "12.8" or
 * "13.0". The default is the last of each. Returns 0, or -1 for another version. */
int npukit_sim_pose_as(const char* version);

/* While non-zero, registering host memory fails. */
void npukit_sim_refuse_registration(int refuse);

/* While non-zero, the driver cannot pin pageable memory: aclrtMemcpyBatch stops at such a piece,
 * with a driver error that blames none. */
void npukit_sim_refuse_pageable(int refuse);

/* That device address counts as imported from another process, so an aclrtMemcpyBatch with a piece
 * that starts there is "not supported". NULL ends it. */
void npukit_sim_import(const void* pointer);

/* Each piece takes that much longer, as on a real device. */
void npukit_sim_transfer_time(int nanoseconds);

/* Where the host can reach the bytes at a device address, for what stands in for a kernel. */
void* npukit_sim_bytes(const void* pointer);

/* While non-zero, it is as if another thread were capturing a graph in global mode. */
void npukit_sim_capture(int capturing);

/* One of these, or -1 for another name:
 *   "device_buffers", "pinned_buffers", "registrations", "streams"   how many exist
 *   "references"       sets less resets (retains less releases), over all devices
 *   "initialisations"  aclInit calls that no finalise has undone
 *   "kernel_bytes"     what the driver keeps for registered memory: 24 for each 4 KiB page
 *   "queued_copies"    async copies that have not landed
 *   "transfers"        pieces copied so far
 *   "pageable_copies"  those whose host side was neither pinned nor registered
 *   "reclaimed_buffers"  buffers so far that were never freed, but went with their device's last
 *                      reset
 *   "violations"       misuse so far that a real runtime may not report, such as freeing memory
 *                      that a queued copy uses; each is also printed on stderr */
int npukit_sim_count(const char* what);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
