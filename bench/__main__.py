"""The command line of `./run bench`."""

import argparse
import json
import os
import platform
import re
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.harness.options import Options
from bench.harness.report import OURS, Row, as_json, as_table, or_error
from bench.suite import (
    bind_plan,
    copies,
    device,
    disk,
    fill,
    hit_rate,
    layers,
    lookup,
    many_hosts,
    namespaces,
    other_workloads,
    paged,
    paged_vllm,
    placement,
    prefix_cache,
    profile,
    prompts,
    remote,
    replay_speed,
    scale,
    serve,
    small_get,
    snapshot,
    with_agent,
    writers,
)

BENCHMARKS: dict[str, tuple[str, Callable[[Options], Iterator[Row]]]] = {
    "copy": ("batched puts and gets of KV blocks", copies.run),
    "paged": ("put_blocks and get_blocks of a PagedBuffer", paged.run),
    "vllm": ("the vLLM connector's copies and look-ups", paged_vllm.run),
    "lookup": ("batch_is_exist of fresh 100-byte keys", lookup.run),
    "get": ("one small get from another process", small_get.run),
    "layers": ("layer-wise copies, key info and leases", layers.run),
    "prompts": ("storing, finding and loading prompts, against LMCache", prompts.run),
    "device": ("device copies, on the simulator", device.run),
    "hit-rate": ("prefix hit rates on real traces", hit_rate.run),
    "workloads": (
        "hit rates on generated workloads, at each one's worst size",
        other_workloads.run,
    ),
    "replay": ("wall time of store replay", replay_speed.run),
    "scale": ("look-ups and index size as keys grow tenfold", scale.run),
    "fill": ("a full pool of values from 32 B to 1 MiB", fill.run),
    "writers": ("what pins, a check, a death and other writers cost a put", writers.run),
    "remote": ("gets, look-ups and visibility between two hosts", remote.run),
    "agent": ("local hits with an agent running", with_agent.run),
    "namespaces": ("local hits, clears and a flooding tenant, in namespaces", namespaces.run),
    "disk": ("gets from the disk tier", disk.run),
    "hosts": ("the directory's traffic with 4 and 40 hosts", many_hosts.run),
    "placement": ("hot copies and drains on three hosts", placement.run),
    "generate": ("Transformers' first token on a stored prefix", prefix_cache.run),
    "serve": ("vllm serve on conversations that overflow its cache", serve.run),
    "snapshot": ("a snapshot of a million events, against pickle.load", snapshot.run),
    "bind": ("planning a host's binding", bind_plan.run),
    "profile": ("profile summary against pandas, and the cost of spans", profile.run),
}


def _parser() -> argparse.ArgumentParser:
    names = "".join(f"  {name:<12}{title}\n" for name, (title, _) in BENCHMARKS.items())
    parser = argparse.ArgumentParser(
        prog="./run bench",
        description="Measure npukit against its targets and its peers.",
        epilog=f"benchmarks:\n{names}\nExit status: 1 if one of our own measurements failed.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="the benchmarks to run (default: all)")
    add("--no-peers", action="store_true", help="skip the peers, but for Redis as get's baseline")
    add(
        "--trace",
        type=Path,
        metavar="FILE",
        help=f"a Mooncake trace (default: $NPUKIT_TEST_DATA/traces/{hit_rate.TARGET_TRACE})",
    )
    add(
        "--before", type=Path, metavar="DIR", help="a built checkout for namespaces to compare with"
    )
    add("--passes", type=int, default=7, metavar="N", help="take medians of N passes (default: 7)")
    add(
        "--huge-pages", action="store_true", help="put copy's own buffers on transparent huge pages"
    )
    add("--quick", action="store_true", help="a small trial run, whose figures prove nothing")
    add("--check", action="store_true", help="exit with 3 if a target is missed")
    add("--json", action="store_true", help="print one JSON object")
    return parser


def _default_trace() -> Path | None:
    data = os.environ.get("NPUKIT_TEST_DATA")
    trace = Path(data, "traces", hit_rate.TARGET_TRACE) if data else None
    return trace if trace and trace.is_file() else None


def _machine() -> str:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} CPUs, "
        f"Linux {platform.release()}, {' '.join(platform.libc_ver())}, "
        f"Python {platform.python_version()}"
    )


def _measure(name: str, options: Options) -> list[Row]:
    print(f"==> Measuring {name}", file=sys.stderr)
    _, run = BENCHMARKS[name]
    return list(or_error(run(options), name))


def main() -> int:
    parser = _parser()
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.names if name not in BENCHMARKS]:
        parser.error(f"no benchmark is named {unknown[0]}; choose from {', '.join(BENCHMARKS)}")
    if arguments.passes < 1:
        parser.error("--passes must be at least 1")
    if arguments.trace and not arguments.trace.is_file():
        parser.error(f"there is no file {arguments.trace.resolve()}")
    trace = arguments.trace or _default_trace()
    options = Options(
        passes=arguments.passes,
        peers=not arguments.no_peers,
        quick=arguments.quick,
        huge_pages=arguments.huge_pages,
        trace=trace.resolve() if trace else None,
        before=arguments.before.resolve() if arguments.before else None,
    )

    if not arguments.json:
        print(_machine() + (" (a quick run)" if options.quick else ""), end="\n\n", flush=True)
    results: dict[str, list[Row]] = {}
    for name in dict.fromkeys(arguments.names or BENCHMARKS):
        results[name] = _measure(name, options)
        if not arguments.json:
            print(as_table(f"{name}: {BENCHMARKS[name][0]}", results[name]), flush=True)

    rows = [row for section in results.values() for row in section]
    summary = {
        "met": sum(row.met is True for row in rows),
        "missed": sum(row.met is False for row in rows),
        "skipped": sum(row.skipped is not None for row in rows),
        "failed": sum(row.error is not None and row.store == OURS for row in rows),
    }
    if arguments.json:
        benchmarks = {name: list(map(as_json, section)) for name, section in results.items()}
        settings = {key: getattr(options, key) for key in ("passes", "quick", "huge_pages")}
        print(json.dumps({"machine": _machine(), **settings, **summary, "benchmarks": benchmarks}))
    else:
        print("Targets:", ", ".join(f"{count} {verdict}" for verdict, count in summary.items()))
    if summary["failed"]:
        return 1
    return 3 if arguments.check and summary["missed"] else 0


if __name__ == "__main__":
    # Unwind on these as on Ctrl-C, so that every pool is destroyed.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
