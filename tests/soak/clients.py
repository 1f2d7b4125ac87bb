"""The load: a thread in a Worker that makes random calls, and checks all that it reads."""

import ctypes
import random
import sys
import threading
import time
import traceback
from collections import Counter
from contextlib import suppress
from itertools import pairwise

import npukit
import numpy as np
import values
from support.memcache import G2H, H2G

# A fault goes to the log at once, so that a kill cannot lose it.
FAULT = "SOAK FAULT: "
# A host that is out of touch with the directory refuses a replica of a key that it hides.
FENCED = "may have missed its removal"
CPU_SHARE = 0.035


class Client(threading.Thread):
    """A subclass has `calls`, the weights of its methods. Each takes the numbers of some keys."""

    def __init__(self, store, seed, began):
        super().__init__(daemon=True)
        self.store, self.random, self._began = store, random.Random(seed), began
        self.tally = Counter()
        self.hurries_until = self.rests_until = 0.0
        self.is_stopping = False
        self.wake = threading.Event()

    def run(self):
        while not self.is_stopping:
            time.sleep(max(0, self.rests_until - time.monotonic()))
            before = time.process_time()
            (call,) = self.random.choices(list(self.calls), list(self.calls.values()))
            try:
                getattr(self, call)(self._batch())
                self.tally[call] += 1
            except (npukit.UnreachableError, npukit.NoSpaceError, npukit.TimedOutError):
                self.tally["refused"] += 1
            except Exception as error:
                if isinstance(error, npukit.BusyError) and FENCED in str(error):
                    self.tally["refused"] += 1
                else:
                    self.fault(f"{call} raised " + traceback.format_exc().replace("\n", " | "))
            self.tally["calls"] += 1
            if time.monotonic() > self.hurries_until:
                self.wake.wait(min(0.5, (time.process_time() - before) / CPU_SHARE))
                self.wake.clear()

    def _batch(self):
        """A run of keys, as a prefix is, or scattered ones. The newest are the most wanted."""
        count = self.random.choice([1, 1, 2, 4, 8, 8, 16, 48])
        oldest = values.oldest_key(self._began)

        def draw():
            return oldest + int((values.WINDOW - count) * (1 - self.random.random() ** 3))

        if self.random.random() < 0.5:
            return list(range(first := draw(), first + count))
        return list({draw() for _ in range(count)})

    def fault(self, text):
        print(FAULT + text, file=sys.stderr, flush=True)

    def check(self, number, data, size=None):
        if fault := values.fault_in(number, data, size):
            self.fault(fault)
        self.tally["values checked"] += 1
        self.tally["bytes checked"] += len(data)

    def fresh_values(self, numbers):
        return [
            values.value_of(number, self.random.randrange(256) if values.is_mutable(number) else 0)
            for number in numbers
        ]

    def cut(self, data, count=None):
        """Into pieces of random lengths, none of them empty."""
        count = count or self.random.choice([1, 2, 5, 28])
        edges = sorted(self.random.sample(range(1, len(data)), count - 1))
        return [data[start:end] for start, end in pairwise([0, *edges, len(data)])]

    def overwrite(self, numbers):
        """The first value under a key stays, so a new one needs a removal."""
        numbers = [number for number in numbers if values.is_mutable(number)]
        if numbers:
            self.remove(numbers)
            self.put(numbers)


def _names(numbers):
    return [values.name_of(number) for number in numbers]


def _buffers(numbers):
    return [np.zeros(values.size_of(number), np.uint8) for number in numbers]


def _addresses(pieces):
    return [piece.ctypes.data for piece in pieces]


def _sizes(pieces):
    return [len(piece) for piece in pieces]


class NativeClient(Client):
    calls = dict(  # noqa: RUF012
        put=6, write_parts=3, overwrite=2, remove=1, look_up=3, move=1,
        get=5, get_into=8, view=2, read_parts=5,
    )  # fmt: skip

    def put(self, numbers):
        keys, pieces = _names(numbers), [self.cut(value) for value in self.fresh_values(numbers)]
        if self.random.random() < 0.3:
            self.store.put_batch_async(keys, pieces).result()
        else:
            self.store.put_batch(keys, pieces, replicas=self.random.choice([1, 1, 1, 1, 2]))

    def write_parts(self, numbers):
        data = self.fresh_values(numbers)
        with self.store.writer(_names(numbers), _sizes(data)) as writer:
            for layer in zip(*(self.cut(value, 4) for value in data), strict=True):
                writer.write_async(layer)
            if self.random.random() < 0.1:
                writer.discard()

    def remove(self, numbers):
        self.store.remove_batch(_names(numbers[:4]))

    def look_up(self, numbers):
        self.store.exists_batch(_names(numbers))
        self.store.longest_prefix(_names(numbers))
        assert self.store.size_of(values.name_of(numbers[0])) in (None, values.size_of(numbers[0]))

    def move(self, numbers):
        """A client that stands in for a killed agent has no disk."""
        with suppress(npukit.UnsupportedError):
            moved = self.random.choice([self.store.evict, self.store.prefetch])(_names(numbers[:4]))
            self.tally["values moved"] += sum(moved)

    def get(self, numbers):
        for number, data in zip(numbers, self.store.get_batch(_names(numbers)), strict=True):
            if data is not None:
                self.check(number, data)

    def get_into(self, numbers):
        outs = _buffers(numbers)
        keys, pieces = _names(numbers), [self.cut(out) for out in outs]
        if self.random.random() < 0.3:
            hits = self.store.get_into_batch_async(keys, pieces).result()
        else:
            hits = self.store.get_into_batch(keys, pieces)
        for number, out, hit in zip(numbers, outs, hits, strict=True):
            if hit:
                self.check(number, out)

    def view(self, numbers):
        """The value must outlast its removal, and the puts that would take its room."""
        if (view := self.store.view(values.name_of(numbers[0]))) is not None:
            with view:
                self.remove(numbers[:1])
                self.put(numbers)
                self.check(numbers[0], view.tobytes())

    def read_parts(self, numbers):
        """If a host is lost on the way, the parts that came before are checked."""
        outs = _buffers(numbers)
        with self.store.reader(_names(numbers)) as reader:
            is_whole, arrived = reader.found, [0] * len(numbers)
            for layer in zip(*(self.cut(out, 4) for out in outs), strict=True):
                for index, hit in enumerate(reader.read(layer)):
                    is_whole[index] &= hit
                    arrived[index] += len(layer[index]) * is_whole[index]
                if self.random.random() < 0.05:
                    self.overwrite(numbers[:4])
        for number, out, size in zip(numbers, outs, arrived, strict=True):
            if size:
                self.check(number, out[:size], size)


class MemcacheClient(Client):
    calls = dict(  # noqa: RUF012
        put=6, save_by_gva=3, overwrite=2, remove=1, look_up=3,
        get=4, get_layers=9, load_by_gva=6,
    )  # fmt: skip

    def _accept(self, codes, *refusals):
        """-1 and -3004 are no room, a host out of reach, and a writer that did not let go."""
        assert set(codes) <= {0, -1, -3004, *refusals}, codes
        self.tally["refused"] += not set(codes) <= {0, *refusals}

    def put(self, numbers):
        keys, data = _names(numbers), self.fresh_values(numbers)
        if self.random.random() < 0.3:
            codes = self.store.batch_put_from(keys, _addresses(data), _sizes(data), H2G)
        else:
            layers = [self.cut(value) for value in data]
            addresses, sizes = list(map(_addresses, layers)), list(map(_sizes, layers))
            codes = self.store.batch_put_from_layers(keys, addresses, sizes, H2G)
        self._accept(codes)

    def _copy_layer_by_layer(self, gvas, blocks, direction):
        codes = []
        for layer in zip(*(self.cut(block, 4) for block in blocks), strict=True):
            codes.append(self.store.batch_copy(gvas, _addresses(layer), _sizes(layer), direction))
            gvas = [gva + len(piece) for gva, piece in zip(gvas, layer, strict=True)]
        return codes

    def save_by_gva(self, numbers):
        keys, data = _names(numbers), self.fresh_values(numbers)
        gvas = self.store.batch_alloc(keys, _sizes(data))
        if opened := [item for item in zip(keys, gvas, data, strict=True) if item[1]]:
            keys, gvas, data = zip(*opened, strict=True)
            self.tally["GVAs"] += len(gvas)
            self._accept(self._copy_layer_by_layer(gvas, data, H2G))
            self._accept(self.store.batch_write_finish(keys, [0] * len(keys)), -3102)

    def remove(self, numbers):
        self._accept(self.store.remove_batch(_names(numbers[:4])), -3102)

    def look_up(self, numbers):
        assert set(self.store.batch_is_exist(_names(numbers))) <= {0, 1}
        assert self.store.get_key_info(values.name_of(numbers[0])).size() in (
            0,
            values.size_of(numbers[0]),
        )

    def get(self, numbers):
        for number, data in zip(numbers, self.store.get_batch(_names(numbers)), strict=True):
            if data:
                self.check(number, data)

    def get_layers(self, numbers):
        outs = _buffers(numbers)
        layers = [self.cut(out) for out in outs]
        addresses, sizes = list(map(_addresses, layers)), list(map(_sizes, layers))
        codes = self.store.batch_get_into_layers(_names(numbers), addresses, sizes, G2H)
        assert set(codes) <= {0, -1}, codes
        for number, out, code in zip(numbers, outs, codes, strict=True):
            if code == 0:
                self.check(number, out)

    def load_by_gva(self, numbers):
        """In vLLM-Ascend's order: addresses, then leases. A value can go between the two."""
        infos = self.store.batch_get_key_info(_names(numbers))
        gvas = {
            n: info.gva_list()[0] for n, info in zip(numbers, infos, strict=True) if info.size()
        }
        self.tally["GVAs"] += len(gvas)
        codes = self.store.batch_add_lease(_names(gvas), 60_000) if gvas else []
        self._accept(codes, -3102)
        leased = [number for number, code in zip(gvas, codes, strict=True) if code == 0]
        if not leased:
            return
        outs = _buffers(leased)
        codes = self._copy_layer_by_layer([gvas[number] for number in leased], outs, G2H)
        self._accept([*codes, self.store.batch_remove_lease(_names(leased))], -3102, -3106)
        if not any(codes):
            for number, out in zip(leased, outs, strict=True):
                self.check(number, out)
            self.tally["leases"] += len(leased)


# What the soak has a Worker do.


def begin(here, kind, seed, began):
    here.load = kind(here.client, seed, began)
    here.load.start()


def hurry(here, seconds):
    """Ends the pauses between calls, so that a kill lands in a call."""
    here.load.hurries_until = time.monotonic() + seconds
    here.load.wake.set()


def rest(here, seconds):
    here.load.rests_until = time.monotonic() + seconds


def give_back_free_memory(here):
    """What malloc keeps of the load's own buffers varies by several MiB."""
    ctypes.CDLL(None).malloc_trim(0)


def tally(here):
    return here.load.tally.copy()


def stop(here):
    here.load.is_stopping = True
    here.load.join(30)
    assert not here.load.is_alive(), "a call has not returned in 30 s"
