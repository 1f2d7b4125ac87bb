"""Invented hosts, written as captures, and an npu-smi that answers from one."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

PCI_IDS = {"Ascend 310P3": "0xD500", "Ascend 910B4": "0xD802", "Ascend910": "0xD803"}

NPU_SMI = """#!/bin/sh
cd {folder}
echo "$LC_ALL $*" >>../asked
case "$*" in
  "info") cat info.txt ;;
  "info -m") cat info-m.txt ;;
  "info -t topo") cat topo.txt ;;
  "info -t board -i "*) cat "board-$5${{7:+-$7}}.txt" ;;
  *) exit 2 ;;
esac
"""


@dataclass(frozen=True)
class Chip:
    card: int
    affinity: str = ""
    chip: int = 0
    address: str = ""  # By default, one of its own.


def write(path: Path, text: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")


def sq_irq(device: int) -> int:
    """The CQ interrupt is two above."""
    return 101 + 10 * device


def _table(rows: Iterable[Iterable[object]], width: int) -> str:
    return "\n".join("".join(f"{cell!s:{width}}" for cell in row) for row in rows)


def _write_npu_smi(folder: Path, chips: Sequence[Chip], addresses: list[str], name: str) -> None:
    rows: list[Iterable[object]] = [("\tNPU ID", "Chip ID", "Chip Logic ID", "Chip Name")]
    rows += [(f"\t{chip.card}", chip.chip, device, name) for device, chip in enumerate(chips)]
    write(folder / "info-m.txt", _table([*rows, ("\t-1", 9, "-", "Mcu")], 31))

    info = ["| NPU Name | Health |", "| Chip | Bus-Id |"]
    for chip, address in zip(chips, addresses, strict=True):
        info += [f"| {chip.card} {name} | OK |", f"| {chip.chip} | {address.upper()} |"]
        board = f"\tSerial Number : SECRET\n\tVDie ID : SECRET\n\tPCIe Bus Info : {address.upper()}"
        write(folder / f"board-{chip.card}-{chip.chip}.txt", board)
        if chip.chip == 0:
            write(
                folder / f"board-{chip.card}.txt", f"{board}\n\tPCI Device ID : {PCI_IDS.get(name)}"
            )
    info += ["| NPU Chip | Process id | Process name |", "| 0 0 | 77 | SECRET |"]
    write(folder / "info.txt", "\n".join(info))

    cards = {f"NPU{chip.card}": chip.affinity for chip in chips}
    rows = [("\t", *cards, "CPU Affinity" if any(cards.values()) else "")]
    for label, affinity in cards.items():
        rows.append((label, *("X" if other == label else "SYS" for other in cards), affinity))
    write(folder / "topo.txt", _table(rows, 11))


def write_host(
    root: Path,
    nodes: Mapping[int, str],
    chips: Sequence[Chip],
    *,
    name: str = "Ascend 910B4",
    allowed: str = "",
    cores: Iterable[Sequence[int]] = (),
    columns: int = 2,
) -> Path:
    """`chips` are the devices in order. `columns` is the number of CPUs in proc/interrupts."""
    write(root / "machine", "aarch64")
    allowed = allowed or ",".join(filter(None, nodes.values()))
    write(root / "proc/self/status", f"Cpus_allowed_list:\t{allowed}")
    system = root / "sys/devices/system"
    for node, cpus in nodes.items():
        write(system / f"node/node{node}/cpulist", cpus)
    for core in cores:
        for cpu in core:
            write(system / f"cpu/cpu{cpu}/topology/thread_siblings_list", ",".join(map(str, core)))

    addresses = [chip.address or f"0000:{0xC0 + at:02x}:00.0" for at, chip in enumerate(chips)]
    lines = ["".join(f"{f'CPU{cpu}':>11}" for cpu in range(columns))]
    for device, address in enumerate(addresses):
        handlers = ["cq_update_irq", "sq_send_trigger_irq", "trs-mbox-0-0", "cq_update_irq"]
        for irq, handler in enumerate(handlers, sq_irq(device) - 1):
            lines.append(f"{irq:4}:{f'{0:11}' * columns}  ITS-MSI 1 Edge  {handler}")
            write(root / f"sys/bus/pci/devices/{address}/msi_irqs/{irq}", "msix")
            write(root / f"proc/irq/{irq}/smp_affinity", "000000ff")
    write(root / "proc/interrupts", "\n".join(lines))
    _write_npu_smi(root / "npu-smi", chips, addresses, name)
    return root


def write_npu_smi(root: Path) -> Path:
    """The folder to put in PATH. The program notes each question in root/asked."""
    program = root / "bin/npu-smi"
    write(program, NPU_SMI.format(folder=shlex.quote(str(root / "npu-smi"))))
    program.chmod(0o755)
    return program.parent
