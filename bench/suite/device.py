"""Device copies: runs the program in bench/device, and judges its figures."""

from collections.abc import Iterator

from bench.harness.options import BUILD, Options
from bench.harness.pool import run_json
from bench.harness.report import Figure, Row, Target

STAGING_TARGET = Target("comparison", ">=", 0.8)

# Only the simulator counts calls.
MAX_CALLS = {
    "batch_calls_per_4096_pieces": 1,
    "allocations_per_call": 0,
    "registrations_per_call": 0,
}


def run(_options: Options) -> Iterator[Row]:
    report = run_json([BUILD / "bench" / "device" / "device_bench"])
    runtime = f"{'simulated' if report['simulated'] else 'real'} {report['runtime']}"
    if "skipped" in report:
        yield Row(runtime, skipped=report["skipped"])
        return
    runs = report["runs"]
    for name, most in MAX_CALLS.items() if report["simulated"] else ():
        worst = Figure(max(trial[name] for trial in runs))
        yield Row(
            f"{runtime}: {name.replace('_', ' ')}", worst, target=Target("figure", "<=", most)
        )
    for trial in runs:
        work = f"{runtime}: {trial['shape']}: {trial['work']}"
        slower = min(("device", "host"), key=lambda half: trial[f"{half}_alone_gb_per_s"])
        yield Row(f"{work}, direct", Figure(trial["direct_gb_per_s"], "GB/s"))
        yield Row(
            f"{work}, staged",
            Figure(trial["staged_gb_per_s"], "GB/s"),
            Figure(trial[f"{slower}_alone_gb_per_s"], "GB/s", f"{slower} copy alone"),
            Figure(trial["staged_over_slower"], "x"),
            STAGING_TARGET,
        )
