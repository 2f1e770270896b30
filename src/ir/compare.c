#include "ir/compare.h"

#include <math.h>

void tj_fill_randomly(const tj_tensor *tensor, uint64_t seed)
{
    int64_t count = tj_tensor_count(tensor);
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = tj_hash(&i, sizeof i, seed);
        tj_cell cell = {.u = i == 0 || bits & 1}; /* no mask is all zeros */
        if (tj_is_float(tensor->elem))
            cell.f = (double)(bits >> 11) * 0x1p-52 - 1;
        tj_store_cells(tensor->elem, tensor->blob->data, i, 1, 1, &cell);
    }
}

static double limit_for(tj_elem elem)
{
    static const double limits[] = {
        [TJ_F32] = 1e-4, [TJ_F64] = 1e-9, [TJ_F16] = 1e-2, [TJ_BF16] = 5e-2};
    return tj_is_float(elem) ? limits[elem.kind] : 0;
}

/* Sums of squares, in long double so that those of large doubles stay finite. */
typedef struct {
    long double error, norm;
} tally;

static void add_floats(tally *sum, double wanted, double got)
{
    if (isfinite(wanted) && isfinite(got)) {
        sum->error += ((long double)got - wanted) * ((long double)got - wanted);
        sum->norm += (long double)wanted * wanted;
    } else if (wanted != got && !(isnan(wanted) && isnan(got))) {
        sum->error = INFINITY;
    }
}

tj_difference tj_compare(const tj_tensor *wanted, const void *got, const int *order)
{
    int64_t strides[TJ_MAX_RANK] = {0}, index[TJ_MAX_RANK] = {0}, place = 0;
    for (int axis = 0; axis < wanted->rank; axis++) {
        strides[axis] = 1;
        for (int other = 0; other < wanted->rank; other++)
            if (order ? order[other] > order[axis] : other > axis)
                strides[axis] *= wanted->dims[other];
    }
    int64_t count = tj_tensor_count(wanted);
    bool floats = tj_is_float(wanted->elem);
    tally sum = {0};
    for (int64_t i = 0; i < count; i++) {
        tj_cell a, b;
        tj_load_cells(wanted->elem, wanted->blob->data, i, 1, 1, &a);
        tj_load_cells(wanted->elem, got, place, 1, 1, &b);
        if (floats)
            add_floats(&sum, a.f, b.f);
        else
            sum.error += a.u != b.u;
        for (int axis = wanted->rank - 1; axis >= 0; axis--) {
            place += strides[axis];
            if (++index[axis] < wanted->dims[axis])
                break;
            place -= strides[axis] * index[axis];
            index[axis] = 0;
        }
    }
    long double error = floats ? sqrtl(sum.error / sum.norm) : sum.error / (long double)count;
    return (tj_difference){sum.error == 0 ? 0 : (double)error, limit_for(wanted->elem)};
}

tj_difference tj_at_precision(tj_difference difference, const tj_attr *precision)
{
    if (precision && precision->elem.kind != TJ_F32 && difference.limit > 0)
        difference.limit = fmax(difference.limit, limit_for(precision->elem));
    return difference;
}
