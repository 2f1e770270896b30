/* Carries tensors from section to section through blocks. */
#include "targets/fpga/verilog/circuit.h"

tj_lanes *tj_lanes_new(tj_circuit *d, tj_section *section, int64_t beats, int64_t count)
{
    tj_lanes *lanes = TJ_NEW(d->arena, tj_lanes, 1);
    *lanes = (tj_lanes){section, beats, count, TJ_NEW(d->arena, tj_wire, count)};
    return lanes;
}

/* Constants make no gates, so any netlist will do. */
tj_netlist *tj_netlist_of(const tj_circuit *d, const tj_section *section)
{
    return (section ? section : d->blocks.at[0].section)->netlist;
}

tj_section *tj_add_block(tj_circuit *d, tj_block block)
{
    if (block.kind != TJ_BLOCK_OUTPUT) {
        block.section = TJ_NEW(d->arena, tj_section, 1);
        *block.section =
            (tj_section){d->blocks.count, tj_netlist_new(d->arena, d->device, d->period)};
        block.section->netlist->layer = &d->layer;
    }
    block.layer = d->layer;
    TJ_PUSH(d->arena, d->blocks, block);
    return block.section;
}

tj_link tj_begin_link(tj_section *section, int64_t beats)
{
    section->readers++;
    return (tj_link){section, section->netlist->outputs.count, 0, beats};
}

void tj_send(tj_link *link, const tj_word *word, int width)
{
    tj_netlist *n = link->section->netlist;
    for (int i = 0; i < width; i++)
        TJ_PUSH(n->arena, n->outputs, tj_bit_of(word, i));
    link->width += width;
}

static void receive_terms(tj_section *section, const tj_lanes *sent, tj_wire *received)
{
    tj_netlist *n = section->netlist;
    tj_table words = {0};
    for (int64_t i = 0; i < sent->count; i++) {
        tj_wire s = sent->at[i];
        if (s.sum) {
            const tj_word *word = s.sum->word;
            void **slot = tj_table_slot(n->arena, &words, &word, sizeof word);
            *slot = *slot ? *slot : tj_input_word(n, word->low, word->high);
            s.sum = tj_copy(n->arena, &(tj_sum){s.sum->scale, *slot}, sizeof(tj_sum));
        }
        received[i] = s;
    }
    if (!words.count)
        tj_input_word(n, 0, 1);
}

/* Sends each word once, and alone: signs, offsets and shifts are known on the other side. A link
 * has at least one bit, as a Verilog vector must. */
static void link_terms(tj_circuit *d, tj_block *block, tj_lanes *x)
{
    tj_settle_wires(x->section->netlist, x->at, x->count, TJ_AS_TERM);
    tj_link link = tj_begin_link(x->section, x->beats);
    tj_table words = {0};
    for (tj_wire *s = x->at; s < x->at + x->count; s++) {
        void **slot =
            s->sum ? tj_table_slot(d->arena, &words, &s->sum->word, sizeof(void *)) : NULL;
        if (slot && !*slot)
            tj_send(&link, s->sum->word, s->sum->word->width);
        if (slot)
            *slot = s;
    }
    if (!words.count)
        tj_send(&link, &(tj_word){0}, 1);
    TJ_PUSH(d->arena, block->links, link);
}

tj_lanes *tj_repeat_beats(tj_circuit *d, tj_lanes *x, int64_t times, tj_wire *time)
{
    tj_block block = {TJ_BLOCK_REPEAT, .count = times};
    link_terms(d, &block, x);
    tj_lanes *held = tj_lanes_new(d, tj_add_block(d, block), x->beats * times, x->count);
    tj_netlist *n = held->section->netlist;
    receive_terms(held->section, x, held->at);
    *time = tj_word_wire(n, tj_input_word(n, 0, times - 1), 0);
    return held;
}

static tj_lanes *collect(tj_circuit *d, tj_lanes *x, int64_t beats)
{
    tj_block block = {TJ_BLOCK_COLLECT, .count = beats};
    link_terms(d, &block, x);
    tj_lanes *all = tj_lanes_new(d, tj_add_block(d, block), x->beats / beats, x->count * beats);
    for (int64_t beat = 0; beat < beats; beat++)
        receive_terms(all->section, x, all->at + beat * x->count);
    return all;
}

static tj_lanes *divide(tj_circuit *d, tj_lanes *x, int64_t parts)
{
    tj_wire part, *options = TJ_NEW(d->arena, tj_wire, parts);
    const tj_lanes *held = tj_repeat_beats(d, x, parts, &part);
    tj_lanes *each = tj_lanes_new(d, held->section, held->beats, x->count / parts);
    for (int64_t i = 0; i < each->count; i++) {
        for (int64_t k = 0; k < parts; k++)
            options[k] = held->at[k * each->count + i];
        each->at[i] = tj_pick_wire(held->section->netlist, part, options, parts);
    }
    return each;
}

tj_lanes *tj_regroup(tj_circuit *d, tj_lanes *x, int64_t count)
{
    if (x->count == count || !x->section)
        return x;
    if (!x->regrouped || x->regrouped->count != count)
        x->regrouped = count % x->count == 0   ? collect(d, x, count / x->count)
                       : x->count % count == 0 ? divide(d, x, x->count / count)
                                               : tj_regroup(d, collect(d, x, x->beats), count);
    return x->regrouped;
}

tj_section *tj_join_lanes(tj_circuit *d, tj_lanes **lanes, int count)
{
    tj_section *section = NULL;
    bool is_apart = false;
    for (int i = 0; i < count; i++) {
        is_apart |= section && lanes[i]->section && lanes[i]->section != section;
        section = section ? section : lanes[i]->section;
    }
    if (!is_apart)
        return section;
    section = tj_add_block(d, (tj_block){TJ_BLOCK_JOIN});
    for (tj_lanes **x = lanes; x < lanes + count; x++) {
        if (!(*x)->section || (*x)->section == section)
            continue;
        link_terms(d, &d->blocks.at[section->number], *x);
        receive_terms(section, *x, (*x)->at);
        (*x)->section = section;
    }
    return section;
}

tj_lanes *tj_accumulate_beats(tj_circuit *d, tj_lanes *x, tj_block_kind kind, int64_t count)
{
    tj_netlist *from = x->section->netlist;
    int64_t growth = kind == TJ_BLOCK_SUM ? count : 1;
    int width = 1;
    tj_settle_wires(from, x->at, x->count, TJ_AS_WORD);
    for (const tj_wire *s = x->at; s < x->at + x->count; s++)
        width =
            (int)tj_max(width, tj_width_for(s->low < 0 ? s->low * growth : -1, s->high * growth));
    if (!tj_fits_word(from, tj_width_for(0, growth) + width))
        return tj_lanes_new(d, x->section, x->beats / count, x->count);
    tj_block block = {kind, .count = count, .lanes = (int)x->count};
    tj_link link = tj_begin_link(x->section, x->beats);
    for (const tj_wire *s = x->at; s < x->at + x->count; s++)
        tj_send(&link, tj_wire_word(from, *s, s->shift), width);
    TJ_PUSH(d->arena, block.links, link);
    tj_lanes *totals = tj_lanes_new(d, tj_add_block(d, block), x->beats / count, x->count);
    tj_netlist *n = totals->section->netlist;
    for (int64_t i = 0; i < x->count; i++) {
        const tj_wire *s = &x->at[i];
        const tj_word *lane = tj_input_word(n, -tj_two_to(width - 1), tj_two_to(width - 1) - 1);
        lane = tj_slice_word(n, lane, 0, s->low * growth, s->high * growth);
        totals->at[i] = tj_word_wire(n, lane, s->shift);
    }
    return totals;
}

/* The pixel as words that can also hold the padding, whose bits go into the block. */
static tj_lanes *with_room_for(tj_circuit *d, tj_lanes *x, tj_wide fill, tj_block *block)
{
    tj_netlist *n = x->section->netlist;
    tj_lanes *pixel = tj_lanes_new(d, x->section, x->beats, x->count);
    tj_wire padding = tj_constant_wire(fill);
    tj_settle_wires(n, x->at, x->count, TJ_AS_WORD);
    for (int64_t i = 0; i < x->count; i++) {
        int shift = fill ? (int)tj_min(padding.shift, x->at[i].shift) : x->at[i].shift;
        const tj_word *own = tj_wire_word(n, x->at[i], shift);
        tj_wide raw = fill >> shift;
        const tj_word *word = tj_slice_word(n, own, 0, raw < own->low ? raw : own->low,
                                            raw > own->high ? raw : own->high);
        pixel->at[i] = tj_word_wire(n, word, shift);
        for (int k = 0; pixel->at[i].sum && k < word->width; k++)
            TJ_PUSH(d->arena, block->fill, (tj_bit)(raw >> k & 1));
    }
    return pixel;
}

tj_lanes *tj_buffer_lines(tj_circuit *d, tj_lanes *x, const tj_window_axis axes[2], tj_wide fill)
{
    tj_block block = {TJ_BLOCK_WINDOW, .axes = {axes[0], axes[1]}};
    int64_t beats = 1, taps = 1;
    for (const tj_window_axis *a = axes; a < axes + 2; a++) {
        beats *=
            (a->size + a->before + a->after - (a->window - 1) * a->dilation - 1) / a->stride + 1;
        taps *= a->window;
    }
    if (axes[0].before || axes[0].after || axes[1].before || axes[1].after)
        x = with_room_for(d, x, fill, &block);
    link_terms(d, &block, x);
    tj_lanes *windows = tj_lanes_new(d, tj_add_block(d, block), beats, taps * x->count);
    for (int64_t tap = 0; tap < taps; tap++)
        receive_terms(windows->section, x, windows->at + tap * x->count);
    return windows;
}
