/* Compiles a model, reads some handwritten digits with it, and times it.
 *
 *     digits_demo digits.onnx samples.txt */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <trijet/trijet.h>

enum { SIDE = 8, PIXELS = SIDE * SIDE, DIGITS = 10, SAMPLES = 8, TIMED_RUNS = 200000 };

typedef struct {
    int label, answer;
    float pixels[PIXELS], probabilities[DIGITS];
} sample;

static void check(trijet_error *error)
{
    if (!error)
        return;
    fprintf(stderr, "%s\n", trijet_error_message(error));
    trijet_error_free(error);
    exit(1);
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static trijet_model *compile(const char *path)
{
    trijet_compiler *compiler;
    trijet_model *model;
    check(trijet_compiler_new(&compiler));
    check(trijet_set_shape(compiler, "pixels", 2, (const int64_t[]){1, PIXELS}));
    check(trijet_compile(compiler, path, &model));
    trijet_compiler_free(compiler);
    return model;
}

static void run(trijet_model *model, sample *s, int times)
{
    trijet_array input = {TRIJET_F32, 2, {1, PIXELS}, s->pixels};
    trijet_array output = {TRIJET_F32, 2, {1, DIGITS}, s->probabilities};
    for (int i = 0; i < times; i++)
        check(trijet_run(model, &input, &output));
    for (int digit = 0; digit < DIGITS; digit++)
        if (s->probabilities[digit] > s->probabilities[s->answer])
            s->answer = digit;
}

static void read_samples(const char *path, sample *samples)
{
    FILE *file = fopen(path, "r");
    char line[1024];
    for (sample *s = samples; s < samples + SAMPLES; s++) {
        char *rest = file ? fgets(line, sizeof line, file) : NULL;
        if (!rest) {
            fprintf(stderr, "cannot read %d samples from %s\n", SAMPLES, path);
            exit(1);
        }
        s->label = (int)strtol(rest, &rest, 10);
        for (int i = 0; i < PIXELS; i++)
            s->pixels[i] = strtof(rest, &rest);
    }
    fclose(file);
}

static void show(const sample *samples)
{
    for (int row = 0; row < SIDE; row++) {
        printf("\n        ");
        for (int i = 0; i < SAMPLES * SIDE; i++) {
            float ink = samples[i / SIDE].pixels[row * SIDE + i % SIDE];
            printf("%s%c", i % SIDE ? "" : " ", ink > 10 ? '#' : ink > 4 ? '+' : ' ');
        }
    }
    printf("\n\nlabel");
    for (int i = 0; i < SAMPLES; i++)
        printf("%9d", samples[i].label);
    printf("\nmodel");
    for (int i = 0; i < SAMPLES; i++)
        printf("%9d", samples[i].answer);
    printf("\n\n");
}

int main(int count, char **arguments)
{
    if (count != 3) {
        fprintf(stderr, "usage: %s digits.onnx samples.txt\n", arguments[0]);
        return 2;
    }
    sample samples[SAMPLES] = {0};
    read_samples(arguments[2], samples);
    double start = seconds();
    trijet_model *model = compile(arguments[1]);
    printf("compiled %s in %.3f s\n", arguments[1], seconds() - start);
    for (int i = 0; i < SAMPLES; i++)
        run(model, &samples[i], 1);
    show(samples);
    start = seconds();
    run(model, samples, TIMED_RUNS);
    printf("latency: %.2f us for one image, the mean of %d runs\n",
           (seconds() - start) / TIMED_RUNS * 1e6, TIMED_RUNS);
    trijet_free(model);
    return 0;
}
