"""The small kernels that vLLM's CPU runner needs for greedy decoding without draft tokens.

`rows` maps each request of the batch to its row in the runner's tables, and `bounds` has where each
request's tokens begin and end in the batch.
"""

import torch


def _requests(rows, bounds):
    edges = bounds.tolist()
    return zip(rows.tolist(), edges, edges[1:], strict=False)


def init_cpu_memory_env(nodes):
    """Would bind memory to a NUMA node."""


def gather_block_table_cpu(table, output, rows, num_blocks, padded):
    for index, row in enumerate(rows.tolist()):
        output[index, : num_blocks[row]] = table[row, : num_blocks[row]]


def compute_slot_mapping_cpu(table, slots, rows, bounds, positions, block_size, enabled, padding):
    slots.fill_(padding)
    for row, begin, end in _requests(rows, bounds) if enabled else ():
        at = positions[begin:end]
        slots[begin:end] = table[row, at // block_size] * block_size + at % block_size


def prepare_prefill_inputs_cpu(inputs, next_tokens, rows, bounds, tokens, prompt_length, computed):
    for row, begin, end in _requests(rows, bounds):
        if computed[row] < prompt_length[row]:
            inputs[begin:end] = tokens[row, computed[row] :][: end - begin]


def prepare_pos_seq_lens_cpu(rows, bounds, computed, positions, lengths):
    lengths.zero_()
    for index, (row, begin, end) in enumerate(_requests(rows, bounds)):
        positions[begin:end] = computed[row] + torch.arange(end - begin)
        lengths[index] = computed[row] + end - begin


def combine_sampled_and_draft_tokens_cpu(inputs, rows, last, bounds, lengths, prompt_length, *_):
    for index, (row, _begin, end) in enumerate(_requests(rows, bounds)):
        if lengths[index] > prompt_length[row]:
            inputs[end - 1] = int(last[row])
    return bounds[1 : len(rows) + 1].long() - 1


def gumbel_sample_cpu(logits, rows, temperature, *_):
    assert not temperature[rows].any(), "only greedy decoding is supported"
    return logits.argmax(-1)


def post_update_cpu(rows, computed, last, counts, sampled, taken, rejected, bounds, tokens, length):
    for index, row in enumerate(rows.tolist()):
        if row >= 0 and taken[index]:
            last[row] = tokens[row, length[row]] = int(sampled[index, 0])
            length[row] += 1
        if row >= 0 and bounds is not None:
            computed[row] += bounds[index + 1] - bounds[index] - rejected[index]


def compute_slot_mapping_kernel_impl(bounds, positions, table, slots, block_size):
    """The only kernel that release 0.23 needs."""
    rows = torch.arange(len(bounds) - 1)
    compute_slot_mapping_cpu(table, slots, rows, bounds, positions, block_size, True, -1)


def apply_logit_bias_cpu(logits, rows, positions, num_allowed, _, num_biased, *more):
    """Only for `min_tokens`, which a router gives its prefiller."""
    _, _, least, num_stops, _, stops, _ = more
    assert not (num_allowed[rows].any() or num_biased[rows].any())
    for index, row in enumerate(rows.tolist()):
        if positions[index] + 1 < least[row]:
            logits[index, stops[row, : num_stops[row]].long()] = -torch.inf


def causal_conv1d_update_cpu_vec(x, states, weight, bias, activation, slots, *_):
    slots = slots.flatten()
    recent = torch.cat([states[slots], x[..., None]], -1)
    states[slots] = recent[..., 1:]
    output = (recent * weight).sum(-1) + (0 if bias is None else bias)
    return torch.nn.functional.silu(output) if activation else output


def _advance_state(state, x, dt, decay, b, c, skip):
    """One token of Mamba 2. `state` is [head, width, size], and heads share `b` and `c`."""
    b, c = (groups.repeat_interleave(len(x) // len(groups), 0)[:, None] for groups in (b, c))
    state.mul_(torch.exp(dt[..., None] * decay)).add_((dt * x)[..., None] * b)
    return (state * c).sum(-1) + skip * x


def mamba_chunk_scan_fwd_cpu(output, states, x, dt, decay, b, c, skip, gate, bounds, *chunks):
    """Release 0.36 may also ask for the state at the end of each chunk."""
    assert gate is None
    kept, ends = chunks or (None, None)
    ends = [] if kept is None else ends[1:].tolist()
    for row, begin, end in _requests(torch.arange(len(states)), bounds):
        for at in range(begin, end):
            token = x[at], dt[at, :, None], decay[:, None, None], b[at], c[at], skip[:, None]
            output[at] = _advance_state(states[row], *token)
            if at + 1 in ends:
                kept[ends.index(at + 1)] = states[row]


def selective_state_update_cpu(states, x, dt, decay, b, c, skip, gate, bias, softplus, *more):
    sources, targets, _, output, accepted, _ = more
    assert softplus and gate is accepted is None
    dt = torch.nn.functional.softplus(dt + bias)
    for at in range(len(x)):
        state = states[int(sources[at])].clone()
        output[at] = _advance_state(state, x[at], dt[at], decay, b[at], c[at], skip)
        states[int((sources if targets is None else targets)[at])] = state


class StoreCheckpoints:
    """Keeps a state from the middle of a prefill. Release 0.36 has only a Triton kernel for it."""

    def __getitem__(self, grid):
        return self.run

    @staticmethod
    def run(x, conv_states, kept, states, bounds, offsets, blocks, rows, *_):
        for index in torch.nonzero(offsets * blocks).flatten():
            end = bounds[index] + offsets[index]
            conv_states[blocks[index]] = x[end - conv_states.shape[-1] : end].T
            states[blocks[index]] = kept[rows[index]]


def register():
    for name, kernel in globals().items():
        if "_cpu" in name or name.endswith("_impl"):
            setattr(torch.ops._C, name, kernel)
