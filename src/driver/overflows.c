/* Telling the user of an emulator's overflows. */
#include <stdio.h>

#include "driver/model.h"

enum { LONGEST_MESSAGE = 512 };

void tj_warn_of_overflows(const trijet_model *model, const int64_t *counts)
{
    int count;
    const trijet_watch *watches = trijet_watches(model, &count);
    for (int i = 0; model->warn && i < count; i++) {
        if (!counts[i])
            continue;
        char message[LONGEST_MESSAGE];
        snprintf(
            message, sizeof message,
            "layer \"%.200s\": %lld value%s overflowed its %s type, %s: give it more integer bits",
            watches[i].layer, (long long)counts[i], counts[i] > 1 ? "s" : "", watches[i].role,
            watches[i].type);
        model->warn(model->warn_context, message);
    }
}
