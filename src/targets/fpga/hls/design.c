/* The files, names, types and numbers of a design, as text. */
#include "targets/fpga/hls/design.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "codegen/model_files.h"

void tj_hls_refuse(tj_hls_design *design, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!design->status)
        design->status = tj_fail(design->arena, "%s", tj_vformat(design->arena, format, arguments));
    va_end(arguments);
}

static bool starts_with(const char *text, const char *start)
{
    return !strncmp(text, start, strlen(start));
}

static bool is_for_another_tool(tj_hls_backend backend, const char *line)
{
    line += strspn(line, " ");
    if (starts_with(line, "#pragma HLS DATA_PACK"))
        return backend != TJ_HLS_VIVADO; /* Vitis packs a stream's elements by itself */
    return starts_with(line, backend == TJ_HLS_CATAPULT ? "#pragma HLS " : "#pragma hls_");
}

void tj_hls_add_file(tj_hls_design *design, const char *path, const char *text)
{
    tj_text kept = {.arena = design->arena};
    for (size_t length; *text; text += length) {
        length = strcspn(text, "\n");
        length += text[length] == '\n';
        if (!is_for_another_tool(design->options.backend, text))
            tj_append(&kept, text, length);
    }
    tj_add_text_file(design->arena, design->files, path, tj_string(&kept), NULL);
}

const char *tj_hls_in_namespace(const tj_hls_design *design, const char *code)
{
    const char *name = design->options.namespace_name;
    int length = (int)strlen(code);
    while (length && code[length - 1] == '\n')
        length--;
    return *name ? tj_format(design->arena, "namespace %s {\n\n%.*s\n\n} // namespace %s\n", name,
                             length, code, name)
                 : tj_format(design->arena, "%.*s\n", length, code);
}

/* Keywords, macros of the C library, and names around the design. */
static const char taken_words[] =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t char32_t"
    " class compl const const_cast constexpr continue decltype default delete do double"
    " dynamic_cast else enum explicit export extern false float for friend goto if inline int long"
    " mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public"
    " register reinterpret_cast return short signed sizeof static static_assert static_cast struct"
    " switch template this thread_local throw true try typedef typeid typename typeof union"
    " unsigned using virtual void volatile wchar_t while xor xor_eq errno stdin stdout stderr"
    " math_errhandling main std hls nnet bench half defines parameters ";

bool tj_hls_is_free_word(const char *word)
{
    size_t length = strlen(word);
    for (const char *at = taken_words; length && (at = strstr(at + 1, word));)
        if (at[-1] == ' ' && at[length] == ' ')
            return false;
    return isalpha((unsigned char)*word) && !starts_with(word, "ap_") && !starts_with(word, "ac_")
           && !starts_with(word, "harness_");
}

/* A name in capitals may be a macro of some header. */
static bool may_be_macro(const char *name)
{
    return strlen(name) > 2 && (!strpbrk(name, "abcdefghijklmnopqrstuvwxyz") || name[1] == '_')
           && isupper((unsigned char)*name);
}

static const char *as_identifier(tj_arena *arena, const char *text)
{
    char *name = tj_format(arena, "%.60s", text);
    char *end = name;
    for (const char *c = name; *c; c++) /* C++ reserves names with two underscores in a row */
        if (isalnum((unsigned char)*c) || (end > name && end[-1] != '_'))
            *end++ = isalnum((unsigned char)*c) ? *c : '_';
    end[end > name && end[-1] == '_' ? -1 : 0] = 0;
    if (tj_hls_is_free_word(name) && !may_be_macro(name))
        return name;
    return *name ? tj_format(arena, "n_%s", name) : "unnamed";
}

/* Takes the first of stem, stem_1, ..., each with the suffix, that is new or has this meaning. */
static const char *claim(tj_hls_design *design, const char *stem, const char *suffix,
                         const char *meaning, bool *is_new)
{
    stem = as_identifier(design->arena, stem);
    for (int n = 0;; n++) {
        const char *name = n ? tj_format(design->arena, "%s_%d%s", stem, n, suffix)
                             : tj_format(design->arena, "%s%s", stem, suffix);
        void **slot = tj_table_slot(design->arena, &design->names, name, strlen(name));
        if ((*is_new = !*slot))
            *slot = (void *)meaning;
        if (*is_new || (*meaning && !strcmp(*slot, meaning)))
            return name;
    }
}

const char *tj_hls_name(tj_hls_design *design, const char *text)
{
    bool is_new;
    return claim(design, text, "", "", &is_new);
}

const char *tj_hls_typedef(tj_hls_design *design, const char *stem, const char *definition)
{
    bool is_new;
    const char *name = claim(design, stem, "_t", definition, &is_new);
    if (is_new)
        tj_print(&design->types, "typedef %s %s;\n", definition, name);
    return name;
}

static const char *fixed_type(tj_hls_design *design, int width, int integer, bool is_unsigned,
                              const char *modes)
{
    if (design->options.backend == TJ_HLS_CATAPULT)
        return tj_format(design->arena, "ac_fixed<%d, %d, %s%s>", width, integer,
                         is_unsigned ? "false" : "true", modes);
    return tj_format(design->arena, "ap_%sfixed<%d, %d%s>", is_unsigned ? "u" : "", width, integer,
                     modes);
}

const char *tj_hls_plain_type(tj_hls_design *design, int width, int integer, bool is_unsigned)
{
    return fixed_type(design, width, integer, is_unsigned, "");
}

const char *tj_hls_type(tj_hls_design *design, tj_elem elem)
{
    static const char *const roundings[] = {"TRN",      "TRN_ZERO", "RND",     "RND_MIN_INF",
                                            "RND_ZERO", "RND_INF",  "RND_CONV"};
    static const char *const overflows[] = {"WRAP", "SAT", "SAT_ZERO", "SAT_SYM", "WRAP_SM"};
    if (tj_is_float(elem))
        tj_hls_refuse(design, "a layer holds the type %s", tj_elem_text(design->arena, elem));
    if (elem.kind != TJ_FIXED)
        return elem.kind == TJ_BOOL ? "bool" : "int";
    bool is_ac = design->options.backend == TJ_HLS_CATAPULT;
    if (is_ac && (elem.saturation_bits || elem.overflow == TJ_WRAP_SIGN_MAGNITUDE))
        tj_hls_refuse(design, "Catapult's ac_fixed has no overflow mode for the type %s",
                      tj_elem_text(design->arena, elem));
    tj_text modes = {.arena = design->arena};
    const char *family = is_ac ? "AC" : "AP";
    if (elem.rounding || elem.overflow || elem.saturation_bits)
        tj_print(&modes, ", %s_%s, %s_%s", family, roundings[elem.rounding], family,
                 overflows[elem.overflow]);
    if (elem.saturation_bits)
        tj_print(&modes, ", %d", elem.saturation_bits);
    return fixed_type(design, elem.width, elem.integer, elem.is_unsigned, tj_string(&modes));
}

const char *tj_hls_decimal(tj_arena *arena, tj_elem elem, int64_t raw)
{
    int fraction = tj_fraction_bits(elem);
    int digits = raw ? (int)tj_max(0, fraction - __builtin_ctzll((uint64_t)raw)) : 0;
    long double value = ldexpl((long double)raw, -fraction);
    /* C++ would read a large whole number as an integer, and lose it. */
    return tj_format(arena, "%.*Lf", digits ? digits : fabsl(value) > 1e6L, value);
}

bool tj_hls_fits_double(int64_t raw)
{
    return (long double)(double)raw == (long double)raw;
}

const char *tj_hls_literal(tj_arena *arena, const char *type, tj_elem elem, int64_t raw)
{
    if (tj_hls_fits_double(raw))
        return tj_hls_decimal(arena, elem, raw);
    int64_t low = raw % (INT64_C(1) << 32);
    return tj_format(arena, "NNET_WIDE(%s, %s, %s)", type, tj_hls_decimal(arena, elem, raw - low),
                     tj_hls_decimal(arena, elem, low));
}

const char *tj_hls_parameter(const tj_hls_design *design, const tj_hls_signal *signal,
                             const char *name)
{
    if (!signal->lanes)
        return tj_format(design->arena, "%s %s[%" PRId64 "]", signal->type, name, signal->count);
    return tj_format(design->arena, "%s<%s> &%s",
                     design->options.backend == TJ_HLS_CATAPULT ? "ac_channel" : "hls::stream",
                     signal->type, name);
}

const char *tj_hls_parameter_list(tj_arena *arena, const tj_strings *parameters)
{
    const char *line = tj_join(arena, parameters, ", ");
    return strlen(line) < 70 ? line
                             : tj_format(arena, "\n    %s", tj_join(arena, parameters, ",\n    "));
}
