/* Between the caller's arrays, which hold one sample after another, and the emulator's rows. */
#ifndef TRIJET_RT_LANES_PORTS_H
#define TRIJET_RT_LANES_PORTS_H

#include "rt-convert.h"
#include "rt-lanes.h"
#include "rt-vector.h"

enum { RT_PORT_BLOCK = 16 }; /* the elements of one sample that are moved together */

typedef double rt_doubles __attribute__((vector_size(8 * RT_LANES), aligned(8), may_alias));

RT_INLINE int rt_port_type(const rt_tile *t, const rt_step *s)
{
    const int *bytes = t->request.float_bytes;
    if (!bytes || s->source >= RT_I8
        || s->port >= t->program->input_count + t->program->output_count)
        return s->source;
    return bytes[s->port] == 8 ? RT_F64 : bytes[s->port] == 4 ? RT_F32 : s->source;
}

RT_INLINE int rt_integer_bytes(int type)
{
    return type == RT_BOOL ? 1 : 1 << (type - RT_I8) % 4;
}

RT_INLINE void rt_load_floats(const rt_tile *t, const rt_step *s, int type)
{
    const void *x = t->inputs[s->port];
    const int64_t count = s->count;
    double *y = (double *)(t->memory + s->result);
    for (int64_t begin = 0; begin < count; begin += RT_PORT_BLOCK) {
        const int64_t end = rt_min(begin + RT_PORT_BLOCK, count);
        for (int l = 0; l < RT_TILE; l++) {
            const int64_t at = (t->first + rt_min(l, t->samples - 1)) * count;
            for (int64_t i = begin; i < end; i++)
                y[i * RT_TILE + l] = type == RT_F32   ? ((const float *)x)[at + i]
                                     : type == RT_F64 ? ((const double *)x)[at + i]
                                     : type == RT_F16 ? rt_from_f16(((const uint16_t *)x)[at + i])
                                                      : rt_from_bf16(((const uint16_t *)x)[at + i]);
        }
    }
}

/* Squares of floats are turned in registers, while the next tile's are fetched. */
static inline void rt_load_whole_tile(const rt_tile *t, const rt_step *s)
{
    const int64_t count = s->count;
    const float *x = (const float *)t->inputs[s->port] + t->first * count;
    double *y = (double *)(t->memory + s->result);
    for (int64_t begin = 0; begin < count; begin += RT_LANES) {
        const int64_t size = rt_min(RT_LANES, count - begin);
        for (int64_t first = 0; first < RT_TILE; first += RT_LANES) {
            vf square[RT_LANES];
            RT_UNROLL
            for (int l = 0; l < RT_LANES; l++) {
                const float *from = x + (first + l) * count + begin;
                __builtin_prefetch(from + RT_TILE * count, 0, 2);
                square[l] = v_load(from, size);
            }
            v_transpose(square);
            for (int64_t i = 0; i < size; i++)
                *(rt_doubles *)(y + (begin + i) * RT_TILE + first) =
                    __builtin_convertvector(square[i], rt_doubles);
        }
    }
}

static inline void rt_load_integers(const rt_tile *t, const rt_step *s)
{
    const int bytes = rt_integer_bytes(s->source), spare = 64 - 8 * bytes;
    for (int l = 0; l < RT_TILE; l++) {
        const char *x = (const char *)t->inputs[s->port]
                        + (t->first + rt_min(l, t->samples - 1)) * s->count * bytes;
        for (int64_t i = 0; i < s->count; i++) {
            uint64_t bits = 0;
            memcpy(&bits, x + i * bytes, (size_t)bytes);
            __int128 value = s->source == RT_BOOL ? bits != 0 : bits;
            value = s->source < RT_U8 ? (int64_t)(bits << spare) >> spare : value;
            rt_set_lane(s->kind, t->memory + s->result + i * rt_row_words(s->kind), l,
                        rt_wide_of(value));
        }
    }
}

static __attribute__((noinline)) void rt_load_port(const rt_tile *t, const rt_step *s)
{
    const int type = rt_port_type(t, s);
    if (type == RT_F32 && t->samples == RT_TILE)
        rt_load_whole_tile(t, s);
    else if (type == RT_F32)
        rt_load_floats(t, s, RT_F32);
    else if (type == RT_F64)
        rt_load_floats(t, s, RT_F64);
    else if (type < RT_I8)
        rt_load_floats(t, s, type);
    else
        rt_load_integers(t, s);
}

/* A long double holds a lane exactly, or rounded to odd, so that each value is rounded once. */
static inline void rt_store_slowly(const rt_tile *t, const rt_step *s, int type, void *y)
{
    const long double step = ldexp(1, -s->fraction);
    for (int64_t i = 0; i < s->count; i++) {
        const int64_t *x = t->memory + t->tables[0][i];
        for (int l = 0; l < t->samples; l++) {
            const int64_t at = (t->first + l) * s->count + i;
            const rt_wide raw = rt_lane(s->kind, x, l);
            const long double value = s->kind == RT_DOUBLE ? ((const double *)x)[l]
                                      : s->kind == RT_WIDE ? rt_wide_value(raw, -s->fraction)
                                                           : (int64_t)raw.low * step;
            if (type == RT_F32)
                ((float *)y)[at] = (float)value;
            else if (type == RT_F64)
                ((double *)y)[at] = (double)value;
            else if (type < RT_I8)
                ((uint16_t *)y)[at] = type == RT_F16 ? rt_to_f16(value) : rt_to_bf16(value);
            else
                memcpy((char *)y + at * rt_integer_bytes(type), &raw,
                       (size_t)rt_integer_bytes(type));
        }
    }
}

RT_INLINE void rt_store_floats(const rt_tile *t, const rt_step *s, int type, void *y)
{
    const double step = ldexp(1, -s->fraction);
    const int64_t count = s->count, samples = t->samples;
    for (int64_t i = 0; i < count; i++) {
        const int32_t *x = (const int32_t *)(t->memory + t->tables[0][i]);
        double doubles[RT_TILE];
        float floats[RT_TILE];
        RT_EACH_LANE(l)
            floats[l] = (float)(doubles[l] = x[l] * step);
        for (int64_t l = 0, at = t->first * count + i; l < samples; l++, at += count)
            if (type == RT_F32)
                ((float *)y)[at] = floats[l];
            else
                ((double *)y)[at] = doubles[l];
    }
}

static __attribute__((noinline)) void rt_store_port(const rt_tile *t, const rt_step *s)
{
    const int type = rt_port_type(t, s), output = s->port - t->program->input_count;
    const int trace = output - t->program->output_count;
    void *y = trace < 0 ? t->outputs[output] : t->request.traces ? t->request.traces[trace] : NULL;
    if (y && s->kind == RT_INT32 && type == RT_F32)
        rt_store_floats(t, s, RT_F32, y);
    else if (y && s->kind == RT_INT32 && type == RT_F64)
        rt_store_floats(t, s, RT_F64, y);
    else if (y)
        rt_store_slowly(t, s, type, y);
}

#endif
