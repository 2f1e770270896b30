/* Reads the first image of examples/digits/samples.txt, a 2. */
#include <stdio.h>

#include "model.h"

static const float pixels[8][8] = {
    {0, 0, 11, 16, 15, 3, 0, 0},  {0, 5, 16, 12, 11, 13, 0, 0}, {0, 3, 13, 1, 5, 15, 0, 0},
    {0, 0, 0, 0, 12, 11, 0, 0},   {0, 0, 0, 1, 16, 7, 0, 0},    {0, 0, 0, 10, 15, 0, 0, 0},
    {0, 0, 12, 16, 16, 11, 1, 0}, {0, 0, 13, 13, 8, 13, 16, 8},
};

int main(void)
{
    static char memory[MODEL_WORKSPACE_BYTES];
    float scores[10];
    const void *inputs[] = {pixels};
    void *outputs[] = {scores};
    model_workspace_t *workspace;
    int code = model_workspace_in(memory, sizeof memory, model_weights, &workspace);
    code = code ? code : model_run(workspace, NULL, inputs, outputs);
    if (code) {
        puts(model_message(code));
        return 1;
    }
    int best = 0;
    for (int digit = 1; digit < 10; digit++)
        best = scores[digit] > scores[best] ? digit : best;
    printf("it is a %d, found in %d bytes of workspace\n", best, (int)sizeof memory);
    return 0;
}
