/* Features from before neural networks: those of the domain ai.onnx.ml, and n-grams. */
#include <math.h>

#include "import/onnx/classical.h"

enum { MOST_GRAM = 64 };

static tj_value *floats(tj_builder *b, const tj_onnx_node *n)
{
    return tj_cast(b, n->in[0], TJ_ELEM(TJ_F32));
}

static tj_value *import_binarizer(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = tj_cast(b, n->in[0], TJ_ELEM(TJ_F64));
    x = tj_map2(b, TJ_LESS, tj_like(b, x, tj_onnx_float(n, "threshold", 0)), x);
    return tj_cast(b, x, n->in[0]->type.elem);
}

static tj_value *import_scaler(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = floats(b, n);
    x = tj_sub(b, x, tj_onnx_required(n, "offset"));
    return tj_mul(b, x, tj_onnx_required(n, "scale"));
}

static tj_value *import_normalizer(tj_builder *b, tj_onnx_node *n)
{
    enum { LARGEST, L1, L2 };
    int norm = tj_onnx_choice(n, "norm", TJ_NAMES("MAX", "L1", "L2"));
    tj_value *x = floats(b, n), *size = norm == L2 ? tj_mul(b, x, x)
                                        : norm     ? tj_map(b, TJ_ABS, x)
                                                   : x;
    size = tj_reduce(b, norm ? TJ_ADD : TJ_MAX, size, 1U << tj_onnx_axis(b, -1, tj_rank(x)));
    size = norm == L2 ? tj_map(b, TJ_SQRT, size) : size;
    tj_value *is_zero = tj_with_number(b, TJ_EQUAL, size, 0);
    return tj_select(b, is_zero, x, tj_div(b, x, size));
}

static tj_value *import_imputer(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0];
    bool is_float = tj_is_float(x->type.elem);
    double missing = is_float ? tj_onnx_float(n, "replaced_value_float", 0)
                              : (double)tj_onnx_int(n, "replaced_value_int64", 0);
    tj_value *is_missing =
        isnan(missing) ? tj_map(b, TJ_IS_NAN, x) : tj_with_number(b, TJ_EQUAL, x, missing);
    tj_value *values =
        tj_onnx_required(n, is_float ? "imputed_value_floats" : "imputed_value_int64s");
    return tj_select(b, is_missing, tj_cast(b, values, x->type.elem), x);
}

static tj_value *import_feature_extractor(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = tj_with_rank(b, n->in[0], 2);
    return tj_gather(b, x, tj_flattened(b, n->in[1]), -1);
}

static tj_value *import_feature_vectorizer(tj_builder *b, tj_onnx_node *n)
{
    tj_onnx_sizes widths = tj_onnx_long_shape(n, TJ_ONNX_NO_INPUT, "inputdimensions");
    if (widths.count != n->input_count)
        return tj_reject(b, "inputdimensions must have an entry for each input");
    tj_value **parts = TJ_NEW(b->arena, tj_value *, widths.count);
    for (int i = 0; i < widths.count; i++) {
        tj_value *x = tj_with_rank(b, tj_cast(b, n->in[i], TJ_ELEM(TJ_F32)), 2);
        x = tj_merge_axes(b, x, 1, tj_rank(x));
        parts[i] =
            tj_pad_axis(b, x, 1, tj_number(b->exprs, 0), tj_minus(widths.at[i], tj_dim(x, 1)), 0);
    }
    return tj_concat(b, parts, widths.count, 1);
}

/* [..., keys]. NaN equals itself here. */
static tj_value *matches(tj_builder *b, tj_value *x, tj_value *keys)
{
    x = tj_unsqueeze(b, x, tj_rank(x));
    tj_value *is_equal = tj_map2(b, TJ_EQUAL, x, keys);
    if (!tj_is_float(x->type.elem))
        return is_equal;
    tj_value *is_nan = tj_map(b, TJ_IS_NAN, x);
    return tj_map2(b, TJ_OR, is_equal, tj_map2(b, TJ_AND, is_nan, tj_map(b, TJ_IS_NAN, keys)));
}

static tj_value *import_one_hot_encoder(tj_builder *b, tj_onnx_node *n)
{
    if (!tj_onnx_int(n, "zeros", 1))
        return tj_reject(b, "failing on an unknown category, with zeros = 0, is not supported");
    tj_value *x = tj_cast(b, n->in[0], TJ_ELEM(TJ_I64));
    return tj_cast(b, matches(b, x, tj_onnx_required(n, "cats_int64s")), TJ_ELEM(TJ_F32));
}

static tj_value *numbers_of(tj_builder *b, tj_onnx_node *n, const char *role)
{
    tj_value *given = NULL;
    for (const char *const *kind = TJ_NAMES("tensor", "int64s", "floats"); *kind && !given; kind++)
        given = tj_onnx_tensor_attribute(n, tj_format(b->arena, "%s_%s", role, *kind));
    return given ? given : tj_reject(b, "its %s must be numbers; strings are not supported", role);
}

/* The last of equal keys counts, and the default stands before them all. */
static tj_value *import_label_encoder(tj_builder *b, tj_onnx_node *n)
{
    tj_value *keys = numbers_of(b, n, "keys"), *values = numbers_of(b, n, "values");
    tj_value *other = tj_onnx_tensor_attribute(n, "default_tensor");
    double real = tj_onnx_float(n, "default_float", -0.0);
    tj_expr whole = tj_number(b->exprs, tj_onnx_int(n, "default_int64", -1));
    tj_elem elem = values->type.elem;
    if (!other)
        other = tj_is_float(elem) ? tj_scalar(b, elem, real) : tj_size_scalar(b, whole, elem);
    tj_require_equal(b, tj_count(keys), tj_count(values), "the numbers of keys and of values");
    tj_value *places = tj_index(b, TJ_DIMS(tj_count(keys)), tj_offset(tj_at(b, 0), 1));
    places = tj_select(b, matches(b, n->in[0], keys), places, tj_like(b, places, 0));
    unsigned last = 1U << tj_rank(n->in[0]);
    places = tj_squeeze(b, tj_reduce(b, TJ_MAX, places, last), last);
    values = tj_concat(b, (tj_value *[]){tj_flattened(b, other), values}, 2, 0);
    return tj_gather(b, values, tj_with_number(b, TJ_MAX, places, 0), 0);
}

tj_value *tj_onnx_combined_at(tj_builder *b, tj_value *x, tj_value *items, tj_value *columns,
                              const char *fn)
{
    return TJ_APPLY(
        b, &tj_op_write, TJ_IN(x, items, tj_with_rank(b, columns, 2)),
        TJ_WITH(TJ_LIST("index", TJ_DIMS(tj_at(b, 0), tj_at(b, 2))), TJ_TEXT("fn", fn)));
}

/* [rows, grams]: how often each of [grams, length] occurs, with its items `stride` apart. */
static tj_value *occurrences(tj_builder *b, tj_value *x, tj_value *grams, int64_t stride)
{
    tj_expr length = tj_dim(grams, 1), one = tj_number(b->exprs, 1);
    tj_expr starts = tj_minus(tj_dim(x, 1), tj_scaled(tj_offset(length, -1), stride));
    starts = tj_greatest(starts, tj_number(b->exprs, 0));
    x = tj_read(b, x, TJ_DIMS(tj_dim(x, 0), starts, one, length),
                TJ_DIMS(tj_at(b, 0), tj_plus(tj_at(b, 1), tj_scaled(tj_at(b, 3), stride))));
    x = tj_cast(b, tj_reduce(b, TJ_MIN, tj_map2(b, TJ_EQUAL, x, grams), 8), TJ_ELEM(TJ_F32));
    return tj_squeeze(b, tj_reduce(b, TJ_ADD, x, 2), 2 | 8);
}

static tj_value *count_grams(tj_builder *b, tj_onnx_node *n, tj_value *x)
{
    tj_value *pool = tj_onnx_required(n, "pool_int64s"),
             *columns = tj_onnx_required(n, "ngram_indexes");
    tj_onnx_sizes starts = tj_onnx_long_list(n, TJ_ONNX_NO_INPUT, "ngram_counts");
    int64_t least = tj_onnx_required_int(n, "min_gram_length"),
            skip = tj_onnx_required_int(n, "max_skip_count");
    int64_t most = tj_min(tj_onnx_required_int(n, "max_gram_length"), starts.count);
    double last = 0;
    if (most > MOST_GRAM || skip > MOST_GRAM
        || !tj_is_scalar(tj_reduce(b, TJ_MAX, columns, 1), &last))
        return tj_reject(b, "lengths and skips above %d are not supported", MOST_GRAM);
    tj_expr seen = tj_number(b->exprs, 0);
    tj_value *y = tj_filled(b, TJ_ELEM(TJ_F32),
                            TJ_DIMS(tj_dim(x, 0), tj_number(b->exprs, (int64_t)last + 1)), 0);
    for (int length = 1; length <= most; length++) {
        tj_expr start = starts.at[length - 1];
        tj_expr size = tj_minus(length < starts.count ? starts.at[length] : tj_count(pool), start);
        tj_expr count = tj_over_int(size, length);
        tj_value *grams = tj_reshape(b, tj_narrow(b, pool, 0, start, size),
                                     TJ_DIMS(count, tj_number(b->exprs, length)));
        tj_value *places = tj_narrow(b, columns, 0, seen, count);
        for (int64_t gap = 0; length >= least && gap <= (length > 1 ? skip : 0); gap++)
            y = tj_onnx_combined_at(b, y, occurrences(b, x, grams, gap + 1), places, "add");
        seen = tj_plus(seen, count);
    }
    return y;
}

static tj_value *import_tf_idf(tj_builder *b, tj_onnx_node *n)
{
    enum { TF, IDF };
    int mode = tj_onnx_choice(n, "mode", TJ_NAMES("TF", "IDF", "TFIDF"));
    tj_value *y = count_grams(b, n, tj_with_rank(b, tj_cast(b, n->in[0], TJ_ELEM(TJ_I64)), 2));
    tj_value *weights = tj_onnx_tensor_attribute(n, "weights");
    y = mode == IDF ? tj_with_number(b, TJ_MIN, y, 1) : y;
    y = mode != TF && weights ? tj_mul(b, y, weights) : y;
    return tj_rank(n->in[0]) == 1 ? tj_flattened(b, y) : y;
}

const tj_onnx_rule tj_onnx_classical_rules[] = {
    {"TfIdfVectorizer", import_tf_idf, 1, 1},
    {"ai.onnx.ml.ArrayFeatureExtractor", import_feature_extractor, 2, 2},
    {"ai.onnx.ml.Binarizer", import_binarizer, 1, 1},
    {"ai.onnx.ml.FeatureVectorizer", import_feature_vectorizer, 1, TJ_ANY_COUNT},
    {"ai.onnx.ml.Imputer", import_imputer, 1, 1},
    {"ai.onnx.ml.LabelEncoder", import_label_encoder, 1, 1},
    {"ai.onnx.ml.Normalizer", import_normalizer, 1, 1},
    {"ai.onnx.ml.OneHotEncoder", import_one_hot_encoder, 1, 1},
    {"ai.onnx.ml.Scaler", import_scaler, 1, 1},
    {0},
};
